// For an empty cloud: commands that get data in, with this cloud's own addresses.

import { byId, copy, element, span } from "./dom.js";
import { currentToken } from "./token.js";

const READING = "[] <http://www.w3.org/ns/sosa/hasSimpleResult> 21.5 .";

const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`; // a peer chooses its own address

export function showWelcome({ quads, peers }) {
  byId("welcome").hidden = quads !== 0;
  if (quads !== 0 || byId("commands").firstChild) return;
  const address = quoted(peers.slice(0, 3).map((peer) => peer.address).join(","));
  const cloud = `--cloud ${address}${currentToken() ? " --keys ca.pem" : ""}`;
  const token = currentToken() ? ' --cacert ca.pem -H "Authorization: Bearer $EVENTCLOUD_TOKEN"' : "";
  const commands = {
    "An event": `curl ${quoted(new URL("events?source=hello", location).href)}${token} -H 'Content-Type: text/turtle' --data-binary '${READING}'`,
    "An RDF file": `eventcloud put ${cloud} building.ttl`,
    "JSON or CSV": `eventcloud publish ${cloud} readings.csv --template reading.ttl`,
    "Devices on MQTT": `eventcloud apply ${cloud} site.toml`,
  };
  for (const [purpose, command] of Object.entries(commands)) {
    const button = element("button", { "aria-label": `Copy the command for: ${purpose}` }, "Copy");
    button.addEventListener("click", () => copy(button, command, "Select it to copy"));
    byId("commands").append(span("muted", purpose), element("code", {}, command), button);
  }
}
