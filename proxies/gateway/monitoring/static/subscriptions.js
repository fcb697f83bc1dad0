// The subscriptions that fail or lag most. The gateway picks them, so 10,000 cost the page no more than 50.

import { request } from "./api.js";
import { byId, element, empty, show, span, table } from "./dom.js";
import { tailSubscription } from "./tail.js";
import { cut } from "./terms.js";
import { counted, sentence, whole } from "./words.js";

const TONES = { active: "good", replaying: "warn", ended: "bad", failing: "bad" };
const [panel, diagnosis] = ["subscription-table", "why"].map(byId);
let asked = null;

export function showSubscriptions({ count, listed }, seesAll) {
  byId("subscriptions").classList.remove("outdated");
  byId("subscription-count").textContent =
    listed.length < count ? `${listed.length} of ${whole(count)}, most lag first` : whole(count);
  if (!listed.length) {
    const none = seesAll ? "None yet. Make one with eventcloud subscribe." : "This token has none, and cannot see those of others.";
    return show(panel, empty(count ? "No name has that in it." : none));
  }
  const most = Math.max(1, ...listed.map((each) => each.lag));
  const [rows, names] = [listed.map((each) => row(each, most)), listed.map((each) => each.name)];
  show(panel, table(["Name", "State", "Offset", "Lag", "Look"], rows, ["Offset", "Lag", "Look"], names));
}

function optionsOf({ options, mode, webhook }) {
  const all = Object.entries({ ...options, ...(mode !== "bindings" && { mode }), ...(webhook && { webhook }) });
  return all.map(([name, value]) => `--${name.replaceAll("_", "-")}${value === true ? "" : ` ${value}`}`).join(" ");
}

function row(subscription, most) {
  const { name, durable, error, offset, lag } = subscription;
  const state = error && subscription.state !== "ended" ? "failing" : subscription.state;
  const button = (words) => element("button", { "data-name": name, "data-does": words, "aria-label": `${words} ${name}` }, words);
  const shown = element("bdi", { class: durable ? "name" : "name muted" }, durable ? name : `unnamed ${name}`);
  return [
    [shown, span("options mono muted", optionsOf(subscription)), span("cause", error ?? "")],
    span(`state ${TONES[state]}`, state),
    whole(offset),
    span("lag", whole(lag), element("i", { style: { "--share": `${(100 * lag) / most}%` } })),
    [button("Why"), " ", button("Tail")],
  ].map((cell) => (Array.isArray(cell) ? span("", cell) : cell));
}

async function explain(name) {
  const close = element("button", {}, "Close");
  close.addEventListener("click", () => (diagnosis.hidden = true));
  const present = (...parts) => diagnosis.replaceChildren(element("header", {}, element("h2", {}, element("bdi", {}, name)), close), ...parts);
  const mine = (asked = Symbol());
  diagnosis.hidden = false;
  present(empty("Trying the latest events…"));
  const found = await request(`subscriptions/${encodeURIComponent(`${name}/why`)}`).then((answer) => answer.json(), (error) => error);
  if (asked !== mine) return;
  if (found instanceof Error) return present(element("p", { class: "error" }, found.message));
  const facts = ["seen", "matched", "late", "untimed", "future"].filter((fact) => found[fact] !== null).map((fact) => `${whole(found[fact])} ${fact}`);
  if (found.watermark) facts.push(`watermark ${found.watermark}`);
  present(
    ...(found.causes.length ? found.causes : ["nothing is wrong"]).map((cause) => element("p", { class: found.causes.length ? "banner warn" : "banner good" }, sentence(cause))),
    element("p", { class: "muted" }, facts.join(" · ")),
    ...found.near_misses.map(({ reason, events }) => element("p", { class: "muted" }, `${counted(events, "recent event")}: ${reason}`)),
    element("pre", { class: "mono" }, cut([found.query.trim(), optionsOf(found)].join("\n").trim())),
  );
}

panel.addEventListener("click", ({ target: { dataset } }) => {
  if (dataset.does === "Why") explain(dataset.name);
  if (dataset.does !== "Tail") return;
  tailSubscription(dataset.name);
  byId("tail").scrollIntoView({ block: "nearest" });
});
