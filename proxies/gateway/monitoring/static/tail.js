// The live tail. It is always an unnamed subscription of its own, so it takes nobody's mail.
// It reads Server-Sent Events with fetch, because EventSource cannot send a token.

import { linesOf, request } from "./api.js";
import { byId, element, empty, onSubmit, say, span } from "./dom.js";
import { termElement } from "./terms.js";
import { counted } from "./words.js";

const KEPT_NOTES = 100;
const SHOWN_SOLUTIONS = 5;
const DRAW_EVERY_MS = 200;
const [editor, state, list, stop] = ["tail-text", "tail-state", "tail-notes", "tail-stop"].map(byId);
let running = null;

export async function tail(query = editor.value) {
  running?.abort();
  const mine = (running = new AbortController());
  let [undrawn, count] = [[], 0];

  function draw(word = "Live") {
    state.className = word === "Live" ? "state good" : "muted";
    state.textContent = `${word} · ${counted(count, "notification")}`;
    if (undrawn.length || word !== "Live") list.querySelector(".empty")?.remove();
    list.prepend(...undrawn.splice(0).reverse().map(noteElement));
    [...list.children].slice(KEPT_NOTES).forEach((old) => old.remove());
  }

  editor.value = query;
  say(byId("tail-error"), "");
  list.replaceChildren();
  draw("Subscribing");
  stop.hidden = false;
  const timer = setInterval(() => undrawn.length && running === mine && draw(), DRAW_EVERY_MS);
  let cause = "";
  try {
    const options = { headers: { Accept: "text/event-stream" }, signal: mine.signal };
    const response = await request(`subscribe?${new URLSearchParams({ query })}`, options);
    list.replaceChildren(empty("Waiting for an event that matches."));
    draw();
    for await (const data of eventsOf(response)) {
      if (data.error) say(byId("tail-error"), (cause = data.error));
      if (!data.time) continue;
      count += 1;
      const bindings = data.bindings ?? data.triples.trimEnd().split("\n");
      undrawn.push({ ...data, bindings: bindings.slice(0, SHOWN_SOLUTIONS), solutions: bindings.length });
      if (undrawn.length > KEPT_NOTES) undrawn.shift();
    }
    cause ||= "The gateway ended the stream.";
  } catch (error) {
    cause = mine.signal.aborted ? "" : error.message;
  }
  clearInterval(timer);
  if (running !== mine) return;
  say(byId("tail-error"), cause);
  draw("Stopped");
  stop.hidden = true;
}

/** The gateway writes each event's data as one line of JSON. */
async function* eventsOf(response) {
  for await (const line of linesOf(response)) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
}

function noteElement({ time, source, sequence, graph, bindings, solutions }) {
  const line = (style, ...parts) => element("p", { class: style }, ...parts);
  const bound = ([name, term]) => span("", element("var", {}, `?${name}`), termElement(term));
  const clock = element("time", { title: time }, new Date(time).toLocaleTimeString("en-GB"));
  return element(
    "article",
    { class: "note" },
    line("muted", clock, element("b", {}, element("bdi", {}, source), ` #${sequence}`), span("", graph ?? "default graph")),
    bindings.map((solution) => line("", typeof solution === "string" ? solution : Object.entries(solution).map(bound))),
    solutions > bindings.length ? line("muted", `and ${solutions - bindings.length} more`) : null,
  );
}

onSubmit(editor, byId("tail-start"), tail);
stop.addEventListener("click", () => running.abort());
