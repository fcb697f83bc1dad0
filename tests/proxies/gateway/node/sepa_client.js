// Uses the gateway through SEPA's own client, and prints what it saw as JSON.
const { once } = require("events");
const { SEPA } = require("@arces-wot/sepa-js");

const [port, predicate] = process.argv.slice(2);
const client = new SEPA({
  host: "127.0.0.1",
  sparql11protocol: { protocol: "http", port, query: { path: "/query" }, update: { path: "/update" } },
  sparql11seprotocol: { protocol: "ws", availableProtocols: { ws: { port, path: "/subscribe" } } },
});
const query = `SELECT ?v { ?s ${predicate} ?v }`;
const values = (result) => result.results.bindings.map((row) => row.v.value);
const summary = ([each]) => [each.sequence, values(each.addedResults), values(each.removedResults)];

async function main() {
  await client.update(`INSERT DATA { <urn:s> ${predicate} "old" }`);
  const subscription = client.subscribe(query);
  const first = summary(await once(subscription, "subscribed"));

  const changed = once(subscription, "notification");
  const pattern = `{ ?s ${predicate} ?v }`;
  await client.update(`DELETE ${pattern} INSERT { ?s ${predicate} "new" } WHERE ${pattern}`);
  const second = summary(await changed);

  const mistaken = client.subscribe("SELECT ?v {", undefined, "mistaken");
  const [{ status_code, alias }] = await once(mistaken, "error");
  mistaken.kill();

  const queried = values(await client.query(query));
  subscription.unsubscribe();
  await once(subscription, "unsubscribed");
  console.log(JSON.stringify({ first, second, refusal: [status_code, alias], queried }));
}

// The client would keep its socket open, and reconnect it, for ever.
main().then(() => process.exit());
