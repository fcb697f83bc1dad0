// A line chart, for a result that has one column of times and some of numbers.

import { element, shape, span } from "./dom.js";
import { numberOf, shorten, timeOf } from "./terms.js";
import { counted } from "./words.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [640, 220, 54, 8, 20];
const MOST_LINES = 8;
const FIGURE = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

/** Which columns are the time, the values, and what tells lines apart. Null for no time series. */
export function seriesColumns(headings, rows) {
  const cellsOf = (place) => rows.map((row) => row[place]).filter(Boolean);
  const columns = (read) => [...headings.keys()].filter((place) => cellsOf(place).length && cellsOf(place).every((cell) => !isNaN(read(cell))));
  const [times, values] = [columns(timeOf), columns(numberOf)];
  if (rows.length < 2 || !times.length || !values.length) return null;
  const others = [...headings.keys()].filter((place) => !times.includes(place) && !values.includes(place));
  const differing = (place) => new Set(rows.map((row) => row[place]?.value)).size;
  // A column that differs in every row, such as each reading's own name, names no line.
  return { time: times[0], values, labels: others.filter((place) => differing(place) < rows.length) };
}

export function chart(headings, rows, { time, values, labels }, isWhole) {
  const lines = new Map();
  for (const row of rows) {
    for (const place of values) {
      const point = [timeOf(row[time]), numberOf(row[place])];
      const words = labels.map((label) => shorten(row[label]?.value ?? ""));
      const name = [...words, ...(values.length > 1 || !words.length ? [headings[place]] : [])].join(" ");
      if (point.every(Number.isFinite)) (lines.get(name) ?? lines.set(name, []).get(name)).push(point);
    }
  }
  const drawn = [...lines].slice(0, MOST_LINES);
  const points = drawn.flatMap(([, some]) => some);
  if (!points.length) return [];
  const [[first, last], [low, high]] = [0, 1].map((axis) => [Math.min, Math.max].map((pick) => points.reduce((so, point) => pick(so, point[axis]), points[0][axis])));
  const x = (at) => LEFT + ((WIDTH - LEFT - 4) * (at - first)) / (last - first || 1);
  const y = (value) => TOP + (HEIGHT - TOP - BOTTOM) * (high > low ? (high - value) / (high - low) : 0.5);
  const picture = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${values.map((place) => headings[place]).join(", ")} over time` });
  for (const value of new Set([low, (low + high) / 2, high])) {
    picture.append(shape("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }));
    picture.append(shape("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, FIGURE.format(value)));
  }
  for (const [at, anchor] of [[first, "start"], [last, "end"]]) {
    picture.append(shape("text", { x: x(at), y: HEIGHT - 4, "text-anchor": anchor }, `${new Date(at).toISOString().slice(0, 19).replace("T", " ")} UTC`));
  }
  drawn.forEach(([, some], place) => {
    const path = some.toSorted((one, other) => one[0] - other[0]).map(([at, value]) => `${x(at).toFixed(1)},${y(value).toFixed(1)}`);
    picture.append(shape("polyline", { class: `line-${place}`, points: [path[0], ...path].join(" ") }));
  });
  const legend = drawn.map(([name], place) => span(`state line-${place}`, name));
  const left = [lines.size > drawn.length && `${counted(lines.size - drawn.length, "more line")} not drawn`, !isWhole && `of the first ${counted(rows.length, "row")}`];
  return [picture, element("figcaption", {}, legend, span("muted", left.filter(Boolean).join(", ")))];
}
