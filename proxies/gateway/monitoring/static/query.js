// The query editor. It asks for formats with a row on each line, so it can hang up when it has enough.

import { linesOf, request } from "./api.js";
import { byId, element, empty, onSubmit, say, table } from "./dom.js";
import { parseTerm, termElement } from "./terms.js";
import { counted, whole } from "./words.js";

const SHOWN_ROWS = 500;
const HEADERS = {
  "Content-Type": "application/sparql-query",
  Accept: "text/tab-separated-values, application/n-triples;q=0.9, application/sparql-results+json;q=0.8",
};
const [editor, state, result, stop] = ["query-text", "query-state", "query-result", "query-stop"].map(byId);
let running = null;

async function run() {
  running?.abort();
  const mine = (running = new AbortController());
  const beganMs = performance.now();
  say(byId("query-error"), "");
  state.textContent = "Running…";
  stop.hidden = false;
  try {
    const options = { method: "POST", headers: HEADERS, body: editor.value, signal: mine.signal };
    const [shown, summary] = await read(await request("sparql", options));
    result.replaceChildren(shown);
    result.scrollTo(0, 0);
    state.textContent = `${summary} in ${whole(performance.now() - beganMs)} ms`;
  } catch (error) {
    if (running !== mine) return;
    result.replaceChildren();
    state.textContent = mine.signal.aborted ? "Stopped" : "Failed";
    if (!mine.signal.aborted) say(byId("query-error"), error.message);
  }
  stop.hidden = true;
}

async function read(response) {
  const type = response.headers.get("Content-Type");
  if (type.includes("json")) return answer((await response.json()).boolean);
  const isGraph = type.includes("n-triples");
  let headings = isGraph ? ["subject", "predicate", "object"] : null;
  const rows = [];
  for await (const line of linesOf(response)) {
    if (!headings && /^(true|false)$/.test(line)) return answer(line);
    if (!headings) headings = line.split("\t");
    else if (rows.length === SHOWN_ROWS) return [table(headings, rows), `The first ${SHOWN_ROWS} rows`];
    else rows.push((isGraph ? tripleOf(line) : line.split("\t")).map((text) => termElement(parseTerm(text))));
  }
  return [rows.length ? table(headings, rows) : empty("Nothing matches."), counted(rows.length, isGraph ? "triple" : "row")];
}

const tripleOf = (line) => line.match(/^([^ ]+) ([^ ]+) (.*) \.$/s).slice(1);
const answer = (truth) => [element("p", { class: "answer" }, String(truth)), "Answered"];

onSubmit(editor, byId("query-run"), run);
stop.addEventListener("click", () => running.abort());
