"""Runs the W3C's SPARQL test suites from their manifests, on any `Backend`.

    for case in all_cases():
        case.run(backend)  # raises AssertionError if it fails

Results are compared up to blank-node labels. Numbers of one datatype are compared by value, since
the suite writes computed ones in no single form.
"""

import csv
import io
import os
import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

import pyoxigraph

from eventcloud.errors import ParseError
from eventcloud.rdf.terms import RDF, XSD, blank, iri, is_blank, is_literal, literal, split_literal
from eventcloud.sparql.parser import parse_query, parse_update
from eventcloud.sparql.results import read_json, write_ask, write_select
from tests.sparql.sources import quads_of, term

REPOSITORY = Path(__file__).resolve().parents[2]
SUITE = Path(
    os.environ.get("EVENTCLOUD_W3C") or REPOSITORY / "../shared/data/w3c/sparql11"
).resolve()

MF = "http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#"
QT = "http://www.w3.org/2001/sw/DataAccess/tests/test-query#"
RS = "http://www.w3.org/2001/sw/DataAccess/tests/result-set#"
UT = "http://www.w3.org/2009/sparql/tests/test-update#"
LABEL = "http://www.w3.org/2000/01/rdf-schema#label"
RESULTS = "{http://www.w3.org/2005/sparql-results#}"
NUMBERS = {XSD + name for name in ("decimal", "float", "double")}
FORMATS = {".srx": "xml", ".srj": "json", ".tsv": "tsv", ".csv": "csv"}


class Backend(Protocol):
    """A store under test. The text of a query or an update declares its own BASE."""

    def reset(self, quads):
        """Leaves the store with just these quads."""

    def query(self, text):
        """The rows that `evaluate_query` emits, with the strict default graph."""

    def update(self, text): ...

    def dump(self):
        """All quads."""


class Graph:
    def __init__(self, path):
        self.quads = read_rdf(path)
        self._objects = {}
        for s, p, o, _ in self.quads:
            self._objects.setdefault((s, p[1:-1]), []).append(o)

    def all(self, subject, predicate):
        return self._objects.get((subject, predicate), [])

    def one(self, subject, predicate):
        return next(iter(self.all(subject, predicate)), None)

    def instances(self, kind):
        return [s for s, p, o, _ in self.quads if (p, o) == (iri(RDF + "type"), iri(kind))]

    def items(self, cell):
        while first := self.one(cell, RDF + "first"):
            yield first
            cell = self.one(cell, RDF + "rest")


@dataclass
class Case:
    name: str
    kind: str
    manifest: Graph
    node: str

    @property
    def action(self):
        return self.manifest.one(self.node, MF + "action")

    @property
    def result(self):
        return self.manifest.one(self.node, MF + "result")

    @property
    def services(self):
        """The quads of each endpoint that the case expects SERVICE to reach."""
        one = self.manifest.one
        return {
            one(node, QT + "endpoint")[1:-1]: read_rdf(path_of(one(node, QT + "data")))
            for node in self.manifest.all(self.action, QT + "serviceData")
        }

    def run(self, backend):
        if "Syntax" in self.kind:
            self._check_syntax()
        elif self.kind == "UpdateEvaluationTest":
            backend.reset(self._update_state(self.action))
            backend.update(read_request(self.manifest.one(self.action, UT + "request")))
            assert_same(backend.dump(), self._update_state(self.result), by_value=False)
        else:
            self._check_query(backend)

    def _check_syntax(self):
        parse = parse_update if self.action.endswith(".ru>") else parse_query
        try:
            parse(read_request(self.action))
        except ParseError as error:
            if self.kind.startswith("Positive"):
                raise AssertionError(f"it was refused: {error}") from error
        else:
            assert self.kind.startswith("Positive"), "it was accepted"

    def _update_state(self, node):
        manifest = self.manifest
        quads = [
            quad for data in manifest.all(node, UT + "data") for quad in read_rdf(path_of(data))
        ]
        for entry in manifest.all(node, UT + "graphData"):
            name = iri(split_literal(manifest.one(entry, LABEL))[0])
            quads += read_rdf(path_of(manifest.one(entry, UT + "graph")), name)
        return list(dict.fromkeys(quads))

    def _check_query(self, backend):
        text = read_request(self.manifest.one(self.action, QT + "query"))
        query = parse_query(text)
        named = self.manifest.all(self.action, QT + "graphData")
        if query.dataset:
            named = [*named, *query.dataset.default, *query.dataset.named]
        sources = [(data, "") for data in self.manifest.all(self.action, QT + "data")]
        sources += [(name, name) for name in dict.fromkeys(named)]
        backend.reset([quad for data, name in sources for quad in read_rdf(path_of(data), name)])
        rows, path = backend.query(text), path_of(self.result)
        if query.form in ("construct", "describe"):
            assert_same(rows, [quad[:3] for quad in read_rdf(path)])
            return

        # Our result goes through our writer for the format, and both through the same reader.
        format = FORMATS.get(path.suffix, "xml")
        expected = (
            READERS[format](path.read_text("utf-8")) if path.suffix in FORMATS else read_set(path)
        )
        if query.form == "ask":
            assert READERS[format]("".join(write_ask(format, bool(rows)))) is expected
            return
        actual = READERS[format]("".join(write_select(format, query.variables, rows)))
        names = sorted({name for solution in actual + expected for name in solution})
        ours, theirs = ([tuple(map(s.get, names)) for s in side] for side in (actual, expected))
        if self.manifest.one(self.node, MF + "resultCardinality"):
            ours, theirs = list(set(ours)), list(set(theirs))
        assert_same(ours, theirs)
        keys = [key[1:] for key, _ in query.select.order if isinstance(key, str)]
        ours, theirs = ([mask(map(s.get, keys)) for s in side] for side in (actual, expected))
        assert list(map(by_number, ours)) == list(map(by_number, theirs)), "the order differs"


def cases(manifest_path):
    manifest = Graph(manifest_path)
    for root in manifest.instances(MF + "Manifest"):
        for node in manifest.items(manifest.one(root, MF + "entries")):
            kind = manifest.one(node, RDF + "type")[len(MF) + 1 : -1]
            if re.search("Syntax|Evaluation|ResultFormat", kind):
                name = f"{manifest_path.parent.name}/{re.split('[#/]', node[:-1])[-1]}"
                yield Case(name, kind, manifest, node)


def all_cases():
    """Those of every folder of the suite; none if the suite is absent."""
    return [case for path in sorted(SUITE.glob("*/manifest.ttl")) for case in cases(path)]


def path_of(file_iri):
    return Path(unquote(urlparse(file_iri[1:-1]).path))


def read_request(file_iri):
    return f"BASE {file_iri} {path_of(file_iri).read_text('utf-8')}"


def read_rdf(path, graph=""):
    parsed = pyoxigraph.parse(path=path, base_iri=path.as_uri(), rename_blank_nodes=True)
    return [(s, p, o, graph) for s, p, o, _ in quads_of(parsed)]


def read_xml(text):
    def term_in(element):
        content, kind = element.text or "", element.tag.removeprefix(RESULTS)
        language = element.get("{http://www.w3.org/XML/1998/namespace}lang", "")
        if kind == "literal":
            return literal(content, element.get("datatype", XSD + "string"), language)
        return iri(content) if kind == "uri" else blank(content)

    root = ElementTree.fromstring(text)
    if (answer := root.find(RESULTS + "boolean")) is not None:
        return answer.text.strip() == "true"
    results = root.iter(RESULTS + "result")
    return [{binding.get("name"): term_in(binding[0]) for binding in result} for result in results]


def read_srj(text):
    answer = re.search(r'"boolean"\s*:\s*(\w+)', text)
    return answer[1] == "true" if answer else read_json(text)[1]


def read_tsv(text):
    header, *lines = (line.split("\t") for line in text.splitlines())
    return [{v[1:]: term(c) for v, c in zip(header, line, strict=True) if c} for line in lines]


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def read_set(path):
    """A result set written in RDF."""
    graph = Graph(path)
    [root] = graph.instances(RS + "ResultSet")

    def lexical(node, name, default=None):
        return split_literal(graph.one(node, RS + name) or literal(default))[0]

    if graph.one(root, RS + "boolean"):
        return lexical(root, "boolean") == "true"
    solutions = sorted(
        graph.all(root, RS + "solution"), key=lambda s: int(lexical(s, "index", "0"))
    )
    return [
        {lexical(b, "variable"): graph.one(b, RS + "value") for b in graph.all(s, RS + "binding")}
        for s in solutions
    ]


READERS = {"xml": read_xml, "json": read_srj, "tsv": read_tsv, "csv": read_csv}


def by_number(row):
    def canonical(cell):
        if not cell or not is_literal(cell) or split_literal(cell)[1] not in NUMBERS:
            return cell
        lexical, datatype, _ = split_literal(cell)
        try:
            return literal(str(Decimal(lexical).normalize()), datatype)
        except InvalidOperation:
            return cell

    return tuple(map(canonical, row))


def mask(row):
    return tuple("_:" if cell and is_blank(cell) else cell for cell in row)


def assert_same(actual, expected, by_value=True):
    """The two bags of rows are equal under some renaming of blank nodes."""
    actual, expected = (
        [*map(by_number if by_value else tuple, rows)] for rows in (actual, expected)
    )
    ours, theirs = Counter(map(mask, actual)), Counter(map(mask, expected))
    assert ours == theirs, f"extra: {list(ours - theirs)}, missing: {list(theirs - ours)}"
    actual, expected = ([row for row in rows if mask(row) != row] for rows in (actual, expected))
    assert _can_rename(actual, expected, {}), "the blank nodes differ"


def _can_rename(rows, targets, renaming):
    if not rows:
        return True
    for index, target in enumerate(targets):
        if mask(target) != mask(rows[0]):
            continue
        wider = dict(renaming)
        pairs = [(a, b) for a, b in zip(rows[0], target, strict=True) if a and is_blank(a)]
        fits = all(wider.setdefault(a, b) == b for a, b in pairs)
        rest = targets[:index] + targets[index + 1 :]
        if fits and len(set(wider.values())) == len(wider) and _can_rename(rows[1:], rest, wider):
            return True
    return False
