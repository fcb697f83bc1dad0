// The live tail: of a query, or of a subscription, at whose own notifications it only peeks.
// It reads Server-Sent Events with fetch, because EventSource cannot send a token.

import { linesOf, request } from "./api.js";
import { byId, element, empty, keepDraft, more, onSubmit, say, span } from "./dom.js";
import { cut, termElement, tripleOf } from "./terms.js";
import { counted } from "./words.js";

const KEPT_NOTES = 100;
const SHOWN_SOLUTIONS = 5;
const DRAW_EVERY_MS = 200;
const RECONNECT_MS = 1000;
const TONES = { Live: "state good", Reconnecting: "state warn" };
const [editor, state, list, stop] = ["tail-text", "tail-state", "tail-notes", "tail-stop"].map(byId);
let running = null;

class Tail {
  #parameters;
  #word = "Subscribing";
  #undrawn = [];
  #count = 0;
  #lastId = "";
  #connection = null;
  #isStopped = false;

  constructor(parameters) {
    this.#parameters = parameters;
  }

  async run() {
    const timer = setInterval(() => this.#undrawn.length && this.#draw(), DRAW_EVERY_MS);
    let cause = "";
    this.#draw();
    while (!this.#isStopped && !cause) {
      cause = await this.#listen().catch((error) => (error.status >= 400 && error.status < 500 ? error.message : ""));
      if (cause || this.#isStopped) break;
      this.#draw("Reconnecting");
      await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
    }
    clearInterval(timer);
    this.#draw("Stopped");
    if (running === this) say(byId("tail-error"), cause);
  }

  stop() {
    this.#isStopped = true;
    this.#connection?.abort();
    this.#draw("Stopped");
  }

  /** A stream shows nothing of a cloud that has frozen, so it is opened again, which takes a cloud. */
  doubt() {
    if (this.#word === "Live") this.#connection.abort();
  }

  /** Reads one connection. Gives the cause if there is no use in another. */
  async #listen() {
    this.#connection = new AbortController();
    const resuming = this.#parameters.peek && this.#lastId && { "Last-Event-ID": this.#lastId };
    const options = { headers: { Accept: "text/event-stream", ...resuming }, signal: this.#connection.signal };
    let kind = "";
    for await (const line of linesOf(await request(`subscribe?${new URLSearchParams(this.#parameters)}`, options))) {
      if (line.startsWith(": subscribed")) this.#begin(resuming);
      if (line.startsWith("id: ")) this.#lastId = line.slice(4);
      if (!line || line.startsWith("event: ")) kind = line.slice(7);
      if (!line.startsWith("data:")) continue;
      const data = JSON.parse(line.slice(5)); // the gateway writes it as one line
      if (kind === "end" || kind === "error") return kind === "end" ? data.error : "";
      this.#count += !kind;
      this.#undrawn = [...this.#undrawn.slice(1 - KEPT_NOTES), data];
    }
  }

  #begin(isResumed) {
    if (this.#word === "Reconnecting" && !isResumed) this.#undrawn.push({ error: "What came while it was reconnecting is not shown." });
    if (!list.firstChild) list.append(empty("Waiting for a notification."));
    this.#draw("Live");
  }

  #draw(word = this.#word) {
    this.#word = word;
    if (running !== this) return;
    state.className = TONES[word] ?? "muted";
    state.textContent = `${word} · ${counted(this.#count, "notification")}`;
    stop.hidden = word === "Stopped";
    if (this.#undrawn.length || word === "Stopped") list.querySelector(".empty")?.remove();
    list.prepend(...this.#undrawn.splice(0).reverse().map(noteElement));
    [...list.children].slice(KEPT_NOTES).forEach((old) => old.remove());
  }
}

function start(title, parameters) {
  running?.stop();
  running = new Tail(parameters);
  byId("tail-title").textContent = title;
  say(byId("tail-error"), "");
  list.replaceChildren();
  running.run();
}

export const tailSubscription = (name) => start(`Live tail of ${name}`, { name, peek: true });
export const doubtTail = () => running?.doubt();

const line = (style, ...parts) => element("p", { class: style }, ...parts);
const clock = (time) => element("time", { title: time }, new Date(time).toLocaleTimeString("en-GB"));

function noteElement({ error, time, source, sequence, graph, window, state, bindings = [], triples }) {
  if (error) return element("article", { class: "note" }, line("muted", span("", cut(error))));
  const bound = ([name, term]) => span("", element("var", {}, `?${name}`), termElement(term));
  const solutions = triples?.split("\n").filter(Boolean) ?? bindings;
  const lines = (some) => some.map((each) => line("", triples ? tripleOf(each).map(termElement) : Object.entries(each).map(bound)));
  const [first, rest] = [solutions.slice(0, SHOWN_SOLUTIONS), solutions.slice(SHOWN_SOLUTIONS)];
  const cause = source ? element("b", {}, element("bdi", {}, source), ` #${sequence}`) : null;
  const about = window ? span("", `${window.start} to ${window.end}`) : span("", graph ?? "default graph");
  return element(
    "article",
    { class: "note" },
    line("muted", clock(time), state && span("state warn", state), cause, about),
    lines(first),
    rest.length ? more(`and ${rest.length} more`, () => lines(rest)) : null,
  );
}

keepDraft(editor);
onSubmit(editor, byId("tail-start"), () => start("Live tail", { query: editor.value }));
stop.addEventListener("click", () => running.stop());
