// The picture of the zones. Each keeps its own shade: a stack is drawn as layers, never blended.

import { byId, element, show, span } from "./dom.js";
import { zoneHealth } from "./health.js";
import { SIDE, cellsOf } from "./projection.js";
import { brief, counted } from "./words.js";

const AXES = ["graph", "subject", "predicate", "object"];
const [plot, across, up, shade] = ["plot", "across", "up", "shade"].map(byId);
let zones = [];
let seenMs = 0;
let chosenId = null;

const percent = (coordinate) => `${(100 * coordinate) / SIDE}%`;
const loadOf = (zone) => zone[shade.value] ?? 0;
const worded = (load) => brief(load) + (shade.value === "growth" ? "/s" : "");

export function showZones(latest) {
  const [before, elapsed_s] = [new Map(zones.map((zone) => [zone.id, zone])), (performance.now() - seenMs) / 1000];
  zones = latest.map((zone) => {
    const old = before.get(zone.id);
    const isComparable = old?.epoch === zone.epoch && old.quads !== null && zone.quads !== null;
    return { ...zone, growth: isComparable ? (zone.quads - old.quads) / elapsed_s : 0 };
  });
  seenMs = performance.now();
  draw();
}

function draw() {
  if (!zones.length) return;
  const most = Math.max(0, ...zones.map(loadOf));
  const cells = cellsOf(zones, across.value, up.value);
  show(
    plot,
    span("axis-up muted", `${up.value} →`),
    element("div", { class: "plane" }, cells.map((cell) => cellElement(cell, most))),
    span("axis-across muted", span("", `${across.value} →`), "0", span("ramp"), `${worded(most)} ${shade.value}`),
  );
  const chosen = zones.find((zone) => zone.id === chosenId);
  const stacks = cells.some((cell) => cell.zones.length > 1)
    ? "Layers lie behind one another, in a dimension not shown. "
    : "";
  byId("zone-detail").textContent = chosen ? describe(chosen) : `${stacks}Point at a zone for its replicas.`;
}

function cellElement({ box, zones: stack }, most) {
  const [[left, right], [bottom, top]] = [box[across.value], box[up.value]];
  const style = { left: percent(left), bottom: percent(bottom), width: percent(right - left), height: percent(top - bottom) };
  const layers = stack.map((zone) => zoneElement(zone, most));
  if (stack.length === 1) return element("div", { class: "cell", style }, layers);
  const hidden = AXES.filter((axis) => !(axis in box));
  const parting = hidden.filter((axis) => new Set(stack.map((zone) => zone.box[axis][0])).size > 1);
  const caption = span("layers muted", `${stack.length} layers, by ${parting.join(" and ")}`);
  return element("div", { class: "cell stack", style }, caption, layers);
}

function zoneElement(zone, most) {
  const [tone, state] = zoneHealth(zone);
  const attributes = {
    class: `zone ${tone}${zone.id === chosenId ? " chosen" : ""}`,
    style: { "--load": most ? Math.max(0, loadOf(zone)) / most : 0 },
    "data-zone": zone.id,
    "aria-label": describe(zone),
  };
  return element(
    "button",
    attributes,
    span("load", zone.quads === null ? "?" : worded(loadOf(zone))),
    span("mono", `zone ${zone.id}`),
    span("mono extra", tone === "good" ? `on ${zone.owner}` : state),
  );
}

function describe(zone) {
  const cut = AXES.filter((axis) => zone.box[axis][1] - zone.box[axis][0] < SIDE);
  const extent = cut.map((axis) => `${axis} ${zone.box[axis].map((at) => brief((100 * at) / SIDE)).join("–")}%`);
  const held = zone.quads === null ? "" : `, ${counted(zone.quads, "quad")}, led by ${zone.owner}`;
  const covers = extent.join(", ") || "the whole space";
  return `Zone ${zone.id}: ${zoneHealth(zone)[1]}${held}. Replicas on ${zone.replicas.join(", ")}. Covers ${covers}.`;
}

function choose(id) {
  if (id === chosenId) return;
  chosenId = id;
  draw();
}

for (const [select, other] of [[across, up], [up, across]]) {
  select.append(...AXES.map((axis) => element("option", {}, axis)));
  select.addEventListener("change", () => {
    if (other.value === select.value) other.value = AXES.find((axis) => axis !== select.value);
    draw();
  });
}
up.value = "subject";
shade.addEventListener("change", draw);
for (const type of ["pointerover", "focusin"]) {
  plot.addEventListener(type, (event) => choose(event.target.closest(".zone")?.dataset.zone));
}
for (const type of ["mouseleave", "focusout"]) plot.addEventListener(type, () => choose(null));
