// The peers that were barred for cheating, each with what its witnesses saw.

import { byId, element, show, span, table } from "./dom.js";
import { counted } from "./words.js";

export const isBarred = (peer, barred) => barred.some((each) => each.id === peer.id);

export function showBarred(barred) {
  byId("barred").hidden = !barred.length;
  byId("barred-count").textContent = counted(barred.length, "peer");
  const latestFirst = barred.toSorted((one, other) => Date.parse(other.time) - Date.parse(one.time));
  show(byId("verdicts"), ...latestFirst.map(verdict));
}

function verdict({ id, address, zone, time, evidence }) {
  const summary = element(
    "p",
    {},
    span("mono", id),
    span("mono muted quoted", address),
    span("state bad", "barred"),
    span("muted", moment(time), ", in zone ", span("mono", zone)),
  );
  const rows = evidence.map((each) => [span("mono", each.witness), each.offence, moment(each.time), span("quoted", each.detail)]);
  const findings = element("div", { class: "scroll" }, table(["Witness", "Offence", "Seen", "Evidence"], rows));
  return element("article", { class: "verdict" }, summary, findings);
}

const moment = (time) => element("time", { datetime: time, title: time }, new Date(time).toLocaleString());
