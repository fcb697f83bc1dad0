// The badge and the banner: how the cloud is, and what is wrong with it.

import { isBarred } from "./barred.js";
import { byId, say } from "./dom.js";
import { counted } from "./words.js";

const PROBLEMS_SHOWN = 5;

let lastAnswer = null;

/** A zone's tone and the words for it. */
export function zoneHealth(zone) {
  if (zone.quads === null) return ["bad", "no majority"];
  return zone.settled ? ["good", "settled"] : ["warn", "unsettled"];
}

function announce(tone, word, detail = "", isStale = false) {
  byId("health").className = `badge ${tone}`;
  byId("banner").className = `banner ${tone}`;
  say(byId("health"), word);
  say(byId("banner"), detail);
  document.body.classList.toggle("stale", isStale);
  document.title = `${word} · eventcloud`;
}

export function showHealth({ cloud, healthy, peers, zones, barred, problems }) {
  lastAnswer = new Date();
  say(byId("cloud"), `cloud ${cloud}`);
  if (healthy) return announce("good", "Healthy");
  const shutOut = peers.filter((peer) => isBarred(peer, barred)).length;
  const down = peers.filter((peer) => !peer.up && !isBarred(peer, barred)).length;
  const [lost, unsettled] = ["bad", "warn"].map((tone) => zones.filter((zone) => zoneHealth(zone)[0] === tone).length);
  const short = problems.filter((problem) => problem.kind === "copies").length;
  const others = problems.filter((problem) => problem.kind !== "copies");
  const faults = [
    down && `${counted(down, "peer")} down.`,
    shutOut && `${counted(shutOut, "peer")} barred.`,
    lost && `${counted(lost, "zone")} without a majority: calls that need one wait, then fail.`,
    unsettled && `${counted(unsettled, "zone")} with replicas out of step or moving.`,
    short && `${counted(short, "zone")} with too few copies.`,
    ...others.slice(0, PROBLEMS_SHOWN).map(({ message }) => `\n${message[0].toUpperCase()}${message.slice(1)}.`),
    others.length > PROBLEMS_SHOWN && `\nThe status lists ${counted(others.length - PROBLEMS_SHOWN, "more problem")}.`,
  ];
  const detail = faults.filter(Boolean).join(" ").trim() || "Zones are moving between peers.";
  announce(lost ? "bad" : "warn", lost ? "Partly unavailable" : "Degraded", detail);
}

export function showTrouble({ status, message }) {
  if (status === 401) return announce("warn", "Token needed");
  if (status === 403) return announce("", "Health not shown");
  const age = lastAnswer ? ` Showing the cloud as it was at ${lastAnswer.toLocaleTimeString()}.` : "";
  announce("bad", status ? "Cloud unreachable" : "Gateway unreachable", `${message}\nStill trying.${age}`, true);
}
