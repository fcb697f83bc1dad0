// Who is signed in, and what that token cannot see. An empty list must not pass for an idle cloud.

import { byId, say } from "./dom.js";
import { currentToken } from "./token.js";

export const sight = { all: !currentToken(), allGraphs: true };

export function showCaller(caller) {
  const has = (right) => caller.rights.includes(right) || caller.rights.includes("admin");
  sight.allGraphs = !caller?.graph_prefixes.length;
  sight.all = !caller || (has("admin") && sight.allGraphs);
  say(byId("caller"), caller ? `Signed in as ${caller.holder} (${caller.rights.join(", ")})` : "");
  if (sight.all) return say(byId("unseen"), "");
  const unseen = [
    "others' sources and subscriptions, so the rates and the lag are only its own",
    "the bridges",
    !sight.allGraphs && `graphs outside ${caller.graph_prefixes.join(" and ")}`,
    !has("read") && "stored data",
    !has("subscribe") && "live tails",
  ];
  say(byId("unseen"), `This token cannot see: ${unseen.filter(Boolean).join("; ")}.`);
}
