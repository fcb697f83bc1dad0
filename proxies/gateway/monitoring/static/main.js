// Wires the panels to what the console polls.

import { showBarred } from "./barred.js";
import { showCaller, sight } from "./caller.js";
import { byId, empty, show } from "./dom.js";
import { showHealth, showTrouble } from "./health.js";
import { lettersPath, showBridges, showLetters, showSources, sourcesPath } from "./intake.js";
import { showPeers } from "./peers.js";
import { poll } from "./poll.js";
import "./query.js";
import { Rate } from "./rates.js";
import { showSubscriptions } from "./subscriptions.js";
import { doubtTail } from "./tail.js";
import { showWelcome } from "./welcome.js";
import { counted, whole } from "./words.js";
import { showZones } from "./zones.js";

const publications = new Rate(byId("publications"));
const quads = new Rate(byId("quads"), { canFall: true });
const notifications = new Rate(byId("notifications"));

const isRefusal = (error) => error.status === 401 || error.status === 403;

/** Through an outage a panel keeps its last picture. A refusal replaces it. */
function explain(error, rates, ...ids) {
  const isRefused = isRefusal(error);
  const text = error.status === 401 ? "Needs a token." : isRefused ? error.message : "No answer yet.";
  rates.forEach((rate) => rate.interrupt(isRefused ? text : "No answer."));
  for (const panel of ids.map(byId)) {
    if (isRefused || !panel.firstChild) show(panel, empty(text));
  }
}

let isPartlyAway = false;

function onStatus(status) {
  showHealth(status);
  showZones(status.zones);
  showPeers(status);
  showBarred(status.barred);
  showBridges(status.bridges, sight.all);
  showWelcome(status);
  isPartlyAway = status.quads === null;
  if (status.quads === null) quads.interrupt("Some quads are out of reach.");
  else quads.add(performance.now() / 1000, status.quads, `${whole(status.quads)} stored`);
}

function onStatusFailure(error) {
  showTrouble(error);
  if (!isRefusal(error)) doubtTail();
  explain(error, [quads], "plot", "peer-table", "bridge-table");
  if (isRefusal(error)) showBarred([]);
}

/** While a zone is away, the status takes long anyway. */
function onStatusOverdue() {
  if (isPartlyAway) return;
  showTrouble();
  doubtTail();
}

const describeSources = ({ logged, count }) =>
  count ? `${whole(logged)} from ${counted(count, "source")}${sight.all ? "" : " of this token"}` : "Nothing published yet";

function onActivity({ time_s, caller, sources, subscriptions }) {
  showCaller(caller);
  const refusal = (part) => ({ status: 403, message: `Your token may not see this: ${part.refused}` });
  if (sources.refused) explain(refusal(sources), [publications]);
  else if (!sight.all && !sources.count) publications.interrupt("This token cannot see others' sources.");
  else publications.add(time_s, sources.published, describeSources(sources));
  if (subscriptions.refused) return explain(refusal(subscriptions), [notifications], "subscription-table");
  if (!sight.all && !subscriptions.count) notifications.interrupt("This token cannot see others' subscriptions.");
  else notifications.add(time_s, subscriptions.notified, `${whole(subscriptions.lag)} not yet acknowledged`);
  showSubscriptions(subscriptions, sight.all);
}

function onActivityFailure(error) {
  byId("subscriptions").classList.add("outdated");
  explain(error, [publications, notifications], "subscription-table");
}

const activityPath = () => `console/activity?${new URLSearchParams({ name: byId("find").value })}`;

poll(() => "status", onStatus, onStatusFailure, { onOverdue: onStatusOverdue });
byId("find").addEventListener("input", poll(activityPath, onActivity, onActivityFailure));
const pollSources = poll(sourcesPath, (found) => showSources(found, sight.all), (error) => explain(error, [], "source-table"), { everyMs: 3000 });
byId("find-source").addEventListener("input", pollSources);
poll(lettersPath, (found) => showLetters(found, sight.allGraphs), (error) => explain(error, [], "letter-list"), { everyMs: 5000 });
