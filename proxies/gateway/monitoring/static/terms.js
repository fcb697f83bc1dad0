// RDF terms, as SPARQL's JSON results have them. They are shown as text, and never as links.

import { element, span } from "./dom.js";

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

const cut = (text) => (text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}…` : text);

function shorten(iri) {
  const [prefix, start] = Object.entries(PREFIXES).find(([, start]) => iri.startsWith(start)) ?? [];
  return cut(prefix ? `${prefix}:${iri.slice(start.length)}` : iri);
}

export function termElement(term) {
  if (!term) return "";
  if (term.type === "uri") return element("span", { class: "term uri", title: cut(term.value) }, shorten(term.value));
  if (term.type === "bnode") return span("term bnode", cut(`_:${term.value}`));
  const kind = term["xml:lang"] ? `@${term["xml:lang"]}` : term.datatype && shorten(term.datatype);
  return span("term", span("value", cut(term.value)), kind ? element("small", {}, kind) : null);
}

/** Reads a term as TSV results and N-Triples write it. */
export function parseTerm(text) {
  if (!text) return null;
  if (text[0] === "<") return { type: "uri", value: unescaped(text.slice(1, -1)) };
  if (text[0] === "_") return { type: "bnode", value: text.slice(2) };
  if (text[0] !== '"') return { type: "literal", value: text }; // a bare number or boolean
  const end = text.lastIndexOf('"');
  const [term, suffix] = [{ type: "literal", value: unescaped(text.slice(1, end)) }, text.slice(end + 1)];
  if (suffix[0] === "@") return { ...term, "xml:lang": suffix.slice(1) };
  return suffix ? { ...term, datatype: suffix.slice(3, -1) } : term;
}

function unescaped(text) {
  return text.replace(/\\(u\w{4}|U\w{8}|.)/g, (_, code) =>
    code.length > 1 ? String.fromCodePoint(parseInt(code.slice(1), 16)) : (ESCAPES[code] ?? code),
  );
}
