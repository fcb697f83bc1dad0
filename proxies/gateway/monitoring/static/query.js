// The query editor. It asks for formats with a row on each line, so it can hang up when it has enough.

import { linesOf, request } from "./api.js";
import { chart, seriesColumns } from "./chart.js";
import { byId, copy, element, empty, keepDraft, onSubmit, say, table } from "./dom.js";
import { onRecall, remember } from "./history.js";
import { parseTerm, termElement, tripleOf } from "./terms.js";
import { counted, whole } from "./words.js";

const SHOWN_ROWS = 500;
const CHARTED_ROWS = 50_000;
const ACCEPTED = "text/tab-separated-values, application/n-triples;q=0.9, application/sparql-results+json;q=0.8";
const [editor, state, result, figure, stop] = ["query-text", "query-state", "query-result", "query-chart", "query-stop"].map(byId);
let running = null;

/** Sends the editor's query, and has `use` read the answer and say what came of it. */
async function send(path, use) {
  running?.abort();
  const mine = (running = new AbortController());
  const beganMs = performance.now();
  say(byId("query-error"), "");
  state.textContent = "Running…";
  stop.hidden = false;
  remember(editor.value);
  try {
    const headers = { "Content-Type": "application/sparql-query", Accept: ACCEPTED };
    const summary = await use(await request(path, { method: "POST", headers, body: editor.value, signal: mine.signal }));
    state.textContent = `${summary} in ${whole(performance.now() - beganMs)} ms`;
  } catch (error) {
    if (running !== mine) return;
    present([]);
    state.textContent = mine.signal.aborted ? "Stopped" : "Failed";
    if (!mine.signal.aborted) say(byId("query-error"), error.message);
  }
  stop.hidden = true;
}

function run(query = editor.value) {
  editor.value = query;
  return send("sparql", read);
}

function present(shown, drawn = []) {
  result.replaceChildren(...shown);
  result.scrollTo(0, 0);
  figure.replaceChildren(...drawn);
  figure.hidden = !drawn.length;
}

async function read(response) {
  const type = response.headers.get("Content-Type");
  if (type.includes("json")) return answer((await response.json()).boolean);
  const isGraph = type.includes("n-triples");
  let [headings, isWhole] = [isGraph ? ["subject", "predicate", "object"] : null, true];
  const rows = [];
  for await (const line of linesOf(response)) {
    if (!headings && /^(true|false)$/.test(line)) return answer(line);
    isWhole = rows.length < CHARTED_ROWS && (rows.length !== SHOWN_ROWS || Boolean(seriesColumns(headings, rows)));
    if (!isWhole) break;
    if (headings) rows.push(isGraph ? tripleOf(line) : line.split("\t").map(parseTerm));
    else headings = line.split("\t");
  }
  const [cells, columns] = [rows.slice(0, SHOWN_ROWS).map((row) => row.map(termElement)), seriesColumns(headings, rows)];
  present([rows.length ? table(headings, cells) : empty("Nothing matches.")], columns ? chart(headings, rows, columns, isWhole) : []);
  return isWhole && rows.length <= SHOWN_ROWS ? counted(rows.length, isGraph ? "triple" : "row") : `The first ${SHOWN_ROWS} rows`;
}

function answer(truth) {
  present([element("p", { class: "answer" }, String(truth))]);
  return "Answered";
}

function download() {
  const format = byId("query-format").value;
  send(`sparql?format=${format}`, async (response) => {
    const file = await response.blob();
    const href = URL.createObjectURL(file);
    element("a", { href, download: `result.${format === "turtle" ? "ttl" : format}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    return `Downloaded ${counted(file.size, "byte")}`;
  });
}

/** What is said of it; or for a graph's name or a class, what it holds or what refers to it. */
async function describe(iri) {
  remember(editor.value);
  byId("query").scrollIntoView({ block: "nearest" });
  const first = `DESCRIBE <${iri}>`;
  await run(first);
  if (editor.value !== first || !result.querySelector(".empty")) return;
  run(`SELECT * {\n  { GRAPH <${iri}> { ?s ?p ?o } } UNION { ?s <${iri}> ?o } UNION { ?s ?p <${iri}> }\n} LIMIT ${SHOWN_ROWS}`);
}

function share({ target }) {
  const link = new URL(`#${new URLSearchParams({ query: editor.value })}`, location);
  history.replaceState(null, "", link);
  copy(target, link.href, "Copy it from the address bar");
}

/** The link is then dropped, so that a reload brings back the draft. */
function followLink() {
  const query = new URLSearchParams(location.hash.slice(1)).get("query");
  history.replaceState(null, "", location.pathname);
  if (query) run(query);
}

keepDraft(editor);
onSubmit(editor, byId("query-run"), run);
onRecall(run);
stop.addEventListener("click", () => running.abort());
editor.addEventListener("input", () => location.hash && history.replaceState(null, "", location.pathname));
byId("query-download").addEventListener("click", download);
byId("query-share").addEventListener("click", share);
document.addEventListener("click", ({ target }) => target.dataset?.iri && describe(target.dataset.iri));
addEventListener("hashchange", followLink);
followLink();
