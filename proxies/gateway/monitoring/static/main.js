// Wires the panels to the two things that the console polls.

import { showBarred } from "./barred.js";
import { byId, empty, show } from "./dom.js";
import { showHealth, showTrouble } from "./health.js";
import { showPeers } from "./peers.js";
import { poll } from "./poll.js";
import "./query.js";
import { Rate } from "./rates.js";
import { showSubscriptions } from "./subscriptions.js";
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

function onStatus(status) {
  showHealth(status);
  showZones(status.zones);
  showPeers(status);
  showBarred(status.barred);
  if (status.quads === null) quads.interrupt("Some quads are out of reach.");
  else quads.add(performance.now() / 1000, status.quads, `${whole(status.quads)} stored`);
}

function onStatusFailure(error) {
  showTrouble(error);
  explain(error, [quads], "plot", "peer-table");
  if (isRefusal(error)) showBarred([]);
}

const describeSources = ({ logged, count }) =>
  count ? `${whole(logged)} from ${counted(count, "source")}` : "Nothing published yet";

function onActivity({ time_s, sources, subscriptions }) {
  const refusal = (part) => ({ status: 403, message: `Your token may not see this: ${part.refused}` });
  if (sources.refused) explain(refusal(sources), [publications]);
  else publications.add(time_s, sources.published, describeSources(sources));
  if (subscriptions.refused) return explain(refusal(subscriptions), [notifications], "subscription-table");
  notifications.add(time_s, subscriptions.notified, `${whole(subscriptions.lag)} not yet acknowledged`);
  showSubscriptions(subscriptions);
}

function onActivityFailure(error) {
  byId("subscriptions").classList.add("outdated");
  explain(error, [publications, notifications], "subscription-table");
}

const activityPath = () => `console/activity?${new URLSearchParams({ name: byId("find").value })}`;

poll(() => "status", onStatus, onStatusFailure);
byId("find").addEventListener("input", poll(activityPath, onActivity, onActivityFailure));
