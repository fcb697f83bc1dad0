// The badge and the banner: how the cloud is, and what is wrong with it.

import { request } from "./api.js";
import { isBarred } from "./barred.js";
import { byId, say } from "./dom.js";
import { counted, sentence } from "./words.js";

const PROBLEMS_SHOWN = 5;
const PROBE_MS = 2000;

let lastAnswer = null;

/** A zone's tone and the words for it. */
export function zoneHealth(zone) {
  if (zone.quads === null) return ["bad", "no majority"];
  return zone.settled ? ["good", "settled"] : ["warn", "unsettled"];
}

function announce(tone, word, detail = "", isStale = false) {
  byId("health").className = `badge ${tone}`;
  byId("banner").className = `banner ${tone === "good" ? "warn" : tone}`;
  say(byId("health"), word);
  say(byId("banner"), detail);
  document.body.classList.toggle("stale", isStale);
  document.title = `${word} · eventcloud`;
}

export function showHealth({ cloud, healthy, peers, zones, barred, problems, failing }) {
  lastAnswer = new Date();
  say(byId("cloud"), `cloud ${cloud}`);
  const failures = failing.slice(0, PROBLEMS_SHOWN).map(({ name, error }) => `Subscription ${name}: ${error}.`);
  if (healthy) return announce("good", "Healthy", failures.join("\n"));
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
    ...others.slice(0, PROBLEMS_SHOWN).map(({ message }) => `\n${sentence(message)}`),
    others.length > PROBLEMS_SHOWN && `\nThe status lists ${counted(others.length - PROBLEMS_SHOWN, "more problem")}.`,
  ];
  const detail = faults.filter(Boolean).join(" ").trim() || "Zones are moving between peers.";
  announce(lost ? "bad" : "warn", lost ? "Partly unavailable" : "Degraded", detail);
}

/** Without an error, the answer is overdue. A file from the gateway shows whose fault that is. */
export async function showTrouble(error) {
  if (error?.status === 401) return announce("warn", "Token needed");
  if (error?.status === 403) return announce("", "Health not shown");
  const asked = lastAnswer;
  const probe = () => request("console/icon.svg", { signal: AbortSignal.timeout(PROBE_MS) }).then(() => true, () => false);
  const isGatewayUp = error?.status || (await probe());
  if (lastAnswer !== asked) return;
  const cause = !isGatewayUp ? "The gateway does not answer." : error?.status ? error.message : "The gateway is up, but the peers do not answer.";
  const age = lastAnswer ? ` Showing the cloud as it was at ${lastAnswer.toLocaleTimeString()}.` : "";
  announce("bad", isGatewayUp ? "Not answering" : "Gateway unreachable", `${cause}\nStill trying.${age}`, true);
}
