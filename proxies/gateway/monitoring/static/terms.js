// RDF terms, as SPARQL's JSON results have them. They are shown as text, and never lead off the page.

import { element, more, span } from "./dom.js";

const SHOWN_CHARACTERS = 400;
const XSD = "http://www.w3.org/2001/XMLSchema#";
const PREFIXES = {
  rdf: "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
  rdfs: "http://www.w3.org/2000/01/rdf-schema#",
  owl: "http://www.w3.org/2002/07/owl#",
  sosa: "http://www.w3.org/ns/sosa/",
  xsd: XSD,
};
const ESCAPES = { t: "\t", b: "\b", n: "\n", r: "\r", f: "\f" };

export const cut = (text) =>
  text.length > SHOWN_CHARACTERS ? [text.slice(0, SHOWN_CHARACTERS), more("… show all", () => text.slice(SHOWN_CHARACTERS))] : text;

export function shorten(iri) {
  const [prefix, start] = Object.entries(PREFIXES).find(([, start]) => iri.startsWith(start)) ?? [];
  return prefix ? `${prefix}:${iri.slice(start.length)}` : iri;
}

export function termElement(term) {
  if (!term) return "";
  if (term.type === "uri") return element("button", { class: "term uri", title: "Describe it", "data-iri": term.value }, shorten(term.value));
  if (term.type === "bnode") return span("term bnode", cut(`_:${term.value}`));
  const kind = term["xml:lang"] ? `@${term["xml:lang"]}` : term.datatype && shorten(term.datatype);
  return span("term", span("value", cut(term.value)), kind ? element("small", {}, kind) : null);
}

/** Reads a term as TSV results and N-Triples write it. */
export function parseTerm(text) {
  if (!text) return null;
  if (text[0] === "<") return { type: "uri", value: unescaped(text.slice(1, -1)) };
  if (text[0] === "_") return { type: "bnode", value: text.slice(2) };
  if (text[0] !== '"') return { type: "literal", value: text, isBare: true }; // a number or a boolean
  const end = text.lastIndexOf('"');
  const [term, suffix] = [{ type: "literal", value: unescaped(text.slice(1, end)) }, text.slice(end + 1)];
  if (suffix[0] === "@") return { ...term, "xml:lang": suffix.slice(1) };
  return suffix ? { ...term, datatype: suffix.slice(3, -1) } : term;
}

export const tripleOf = (line) => line.match(/^([^ ]+) ([^ ]+) (.*) \.$/s).slice(1).map(parseTerm);

const NUMBER_TYPE = /^(decimal|double|float|long|int|short|byte|unsigned.*|.*[iI]nteger)$/;
const xsdType = (term) => (term?.datatype?.startsWith(XSD) ? term.datatype.slice(XSD.length) : "");

/** NaN for any other term. */
export const numberOf = (term) => (term?.isBare || NUMBER_TYPE.test(xsdType(term)) ? Number(term.value) : NaN);

/** In milliseconds, or NaN. One without a zone is in UTC, as it is for queries. */
export function timeOf(term) {
  if (!["dateTime", "dateTimeStamp", "date"].includes(xsdType(term))) return NaN;
  const [, day, clock = "T00:00:00", zone = "Z"] = term.value.match(/^(\d{4}-\d\d-\d\d)(T[\d:.]+)?(Z|[+-].+)?$/) ?? [];
  return Date.parse(day + clock + zone);
}

function unescaped(text) {
  return text.replace(/\\(u\w{4}|U\w{8}|.)/g, (_, code) =>
    code.length > 1 ? String.fromCodePoint(parseInt(code.slice(1), 16)) : (ESCAPES[code] ?? code),
  );
}
