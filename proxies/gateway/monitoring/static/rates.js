// A rate is the difference between two readings of a total, over the time between them.

import { element, shape, show } from "./dom.js";
import { brief } from "./words.js";

const KEPT_RATES = 80;
const FEWEST_STEPS = 12;

export class Rate {
  #body;
  #last = null;
  #rates = [];
  #canFall;

  constructor(card, { canFall = false } = {}) {
    this.#canFall = canFall;
    this.#body = card.querySelector("div");
    this.#draw("–", "Measuring…");
  }

  add(time_s, total, caption) {
    if (time_s === this.#last?.time_s) return; // the same reading again
    if (!this.#canFall && total < this.#last?.total) this.#last = null; // the gateway counts anew
    if (this.#last) {
      const rate = (total - this.#last.total) / (time_s - this.#last.time_s);
      this.#rates = [...this.#rates, rate].slice(-KEPT_RATES);
    }
    this.#draw(this.#last ? brief(this.#rates.at(-1)) : "–", caption);
    this.#last = { time_s, total };
  }

  /** No rate is taken across a gap: the totals may have started again. */
  interrupt(why) {
    this.#last = null;
    this.#draw("–", why);
  }

  #draw(figure, caption) {
    const rate = element("strong", {}, figure, element("small", {}, "/s"));
    show(this.#body, rate, sparkline(this.#rates), element("p", { class: "muted" }, caption));
  }
}

function sparkline(rates) {
  const [low, high] = [Math.min(0, ...rates), Math.max(1, ...rates)];
  const steps = Math.max(FEWEST_STEPS, rates.length - 1);
  const x = (place) => 1 - (rates.length - 1 - place) / steps;
  const y = (rate) => (high - rate) / (high - low);
  const points = rates.map((rate, place) => `${x(place)},${y(rate)}`).join(" ");
  const label = `Recent rates, at most ${brief(Math.max(0, ...rates))} a second`;
  const chart = shape("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", role: "img", "aria-label": label });
  chart.append(shape("polygon", { points: `${x(0)},${y(0)} ${points} 1,${y(0)}` }), shape("polyline", { points }));
  return chart;
}
