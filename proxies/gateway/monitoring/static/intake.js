// What comes into the cloud: its sources, its bridges, and the dead letters of what did not get in.

import { byId, element, empty, show, span, table } from "./dom.js";
import { brief, counted, whole } from "./words.js";

const LISTED_SOURCES = 50;
const LISTED_LETTERS = 20;
const SHOWN_PAYLOAD = 20_000;
const BRIDGE_TONES = { running: "good", starting: "warn", retrying: "warn", paused: "warn" };

const name = (text) => element("bdi", { class: "name" }, text);
const moment = (time) => (time ? element("time", { datetime: time, title: time }, new Date(time).toLocaleString("en-GB")) : "");

export function sourcesPath() {
  const wanted = byId("find-source").value.trim();
  return `sources?${new URLSearchParams({ limit: LISTED_SOURCES + 1, pattern: `*${wanted}*` })}`;
}

export function showSources(found, seesAll) {
  const sources = found.slice(0, LISTED_SOURCES);
  byId("source-count").textContent = found.length > sources.length ? `the first ${sources.length}, by name` : whole(sources.length);
  const none = byId("find-source").value.trim() ? "No name has that in it." : seesAll ? "No named source yet." : "This token has none, and cannot see those of others.";
  const rows = sources.map((each) => [name(each.name), moment(each.last_time), whole(each.sequence), brief(each.rate), whole(each.rejected)]);
  const headings = ["Name", "Last heard", "Sequence", "Per second", "Rejected"];
  show(byId("source-table"), rows.length ? table(headings, rows, headings.slice(2), sources.map((each) => each.name)) : empty(none));
}

export function showBridges(bridges, seesAll) {
  const rows = bridges.map((each) => [
    span("", name(each.name), span("options mono muted", each.from ? `from ${each.from}` : `to ${each.to}`), span("cause", each.error ?? "")),
    span(`state ${BRIDGE_TONES[each.state] ?? "bad"}`, each.state),
    whole(each.forwarded),
    whole(each.dead_letters),
  ]);
  const headings = ["Name", "State", "Forwarded", "Dead letters"];
  const none = seesAll ? "None is declared. eventcloud apply does that." : "Only an admin's token sees these.";
  show(byId("bridge-table"), rows.length ? table(headings, rows, headings.slice(2)) : empty(none));
}

export const lettersPath = () => `dead-letters?limit=${LISTED_LETTERS}`;

export function showLetters(letters, seesAllGraphs) {
  byId("letter-count").textContent = letters.length < LISTED_LETTERS ? whole(letters.length) : `the newest ${letters.length}`;
  const none = seesAllGraphs ? "Nothing has been rejected." : "A token with graph prefixes does not see these.";
  show(byId("letter-list"), ...(letters.length ? letters.toReversed().map(letterElement) : [empty(none)]));
}

function letterElement({ id, time, source, reason, payload }) {
  const rest = (payload ?? "").length - SHOWN_PAYLOAD;
  return element(
    "details",
    { class: "letter", "data-key": id },
    element("summary", {}, span("muted", moment(time), " ", element("b", {}, element("bdi", {}, source))), " ", reason),
    element("pre", { class: "mono" }, payload?.slice(0, SHOWN_PAYLOAD) ?? "It has no payload."),
    rest > 0 ? span("muted", `eventcloud dead-letters --json has ${counted(rest, "more character")}.`) : null,
  );
}
