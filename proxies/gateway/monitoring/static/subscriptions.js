// The subscriptions that lag most. The gateway picks them, so 10,000 cost the page no more than 50.

import { byId, element, empty, show, span, table } from "./dom.js";
import { tail } from "./tail.js";
import { whole } from "./words.js";

const TONES = { active: "good", replaying: "warn", ended: "bad" };
const panel = byId("subscription-table");

export function showSubscriptions({ count, listed }) {
  byId("subscriptions").classList.remove("outdated");
  byId("subscription-count").textContent =
    listed.length < count ? `${listed.length} of ${whole(count)}, most lag first` : whole(count);
  if (!listed.length) {
    return show(panel, empty(count ? "No name has that in it." : "None yet. Make one with eventcloud subscribe."));
  }
  const most = Math.max(1, ...listed.map((each) => each.lag));
  const rows = listed.map((each) => row(each, most));
  show(panel, table(["Name", "State", "Offset", "Lag", "Watch"], rows, ["Offset", "Lag", "Watch"]));
}

function row({ name, durable, state, query, offset, lag }, most) {
  const tailing = { "data-query": query, "aria-label": `Tail ${name}` };
  return [
    element("bdi", { class: durable ? "name" : "name muted", title: query ?? "" }, durable ? name : `unnamed ${name}`),
    span(`state ${TONES[state]}`, state),
    whole(offset),
    span("lag", whole(lag), element("i", { style: { "--share": `${(100 * lag) / most}%` } })),
    query === null ? span("muted", "query too long") : element("button", tailing, "Tail"),
  ];
}

panel.addEventListener("click", ({ target }) => {
  if (!target.dataset.query) return;
  tail(target.dataset.query);
  byId("tail").scrollIntoView({ block: "nearest" });
});
