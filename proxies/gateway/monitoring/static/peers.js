// The peers, each with a mark for every replica that it holds. A filled mark is a zone that it leads.

import { isBarred } from "./barred.js";
import { byId, element, show, span, table } from "./dom.js";
import { zoneHealth } from "./health.js";
import { whole } from "./words.js";

const PROBLEM_WORDS = { link: "broken link", clock: "clock off", disk: "disk trouble", task: "task failing" };

export function showPeers({ peers, zones, barred, problems }) {
  const up = peers.filter((peer) => peer.up).length;
  const settled = zones.filter((zone) => zone.settled).length;
  byId("peer-count").textContent = `${up} of ${peers.length} up · ${settled} of ${zones.length} zones settled`;
  const troubledFirst = peers.toSorted((one, other) => one.up - other.up);
  const rows = troubledFirst.map((peer) => row(peer, zones.filter((zone) => zone.replicas.includes(peer.id)), barred, problems));
  show(byId("peer-table"), table(["Peer", "Address", "State", "Replicas", "Quads held"], rows, ["Quads held"]));
}

function peerHealth(peer, barred, problems) {
  if (isBarred(peer, barred)) return ["bad", "barred"];
  if (!peer.up) return ["bad", "down"];
  const problem = problems.find(({ kind, peers }) => kind in PROBLEM_WORDS && peers.includes(peer.id));
  if (problem) return ["warn", PROBLEM_WORDS[problem.kind]];
  return peer.leaving ? ["warn", "leaving"] : ["good", "up"];
}

function row(peer, held, barred, problems) {
  const [tone, state] = peerHealth(peer, barred, problems);
  const isKnown = peer.up && held.every((zone) => zone.quads !== null);
  return [
    span("mono", peer.id),
    span("mono muted", peer.address),
    span(`state ${tone}`, state),
    span("replicas", held.map((zone) => mark(peer, zone))),
    isKnown ? whole(held.reduce((sum, zone) => sum + zone.quads, 0)) : "?",
  ];
}

function mark(peer, zone) {
  const [tone, state] = peer.up ? zoneHealth(zone) : ["bad", "out of reach"];
  const leads = zone.owner === peer.id;
  const title = `${leads ? "Leads" : "Follows"} zone ${zone.id}: ${state}`;
  return element("span", { class: `replica ${tone}${leads ? " owned" : ""}`, title, role: "img" });
}
