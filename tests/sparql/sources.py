"""Drivers for tests: one that takes every freedom that the steps allow, and short ways to run."""

from random import Random

import pyoxigraph

from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.magnitude import magnitude
from eventcloud.sparql.memory import MemorySource, QuadSet
from eventcloud.sparql.parser import parse_query
from eventcloud.sparql.pushdown import compile_condition
from eventcloud.sparql.query import evaluate_query
from eventcloud.sparql.steps import Count, Page, Scan

EX = "http://example.org/"
PREFIX = f"PREFIX : <{EX}> "


class ZoneLikeSource(MemorySource):
    """Pages, shuffles, caps counts and honours hints; checks each scan, and records every step."""

    def __init__(self, quads, *, page_size=5000, hints=True, seed=0, views=None):
        super().__init__(quads)
        self.views = {"now": self.quads, **{k: QuadSet(v) for k, v in (views or {}).items()}}
        self.page_size = page_size
        self.hints = hints
        self.random = Random(seed)
        self.steps = []
        self.quads_sent = 0

    def taken(self, kind):
        return [step for step in self.steps if isinstance(step, kind)]

    def answer(self, step):
        self.steps.append(step)
        if isinstance(step, Scan):
            return self._page(step)
        if isinstance(step, Count):
            ranges = step.object_ranges or [None] * len(step.patterns)
            counts = [
                len(self._within(self.quads.matching([pattern]), object_range))
                for pattern, object_range in zip(step.patterns, ranges, strict=True)
            ]
            return [min(count, step.cap or count) for count in counts]
        return super().answer(step)

    def _page(self, scan):
        assert len(set(scan.patterns)) == len(scan.patterns) > 0
        assert len({tuple(term is None for term in pattern) for pattern in scan.patterns}) == 1
        asked = scan.patterns, scan.view, scan.condition, scan.object_range, scan.limit
        if scan.cursor is None:
            quads = self._within(self.views[scan.view].matching(scan.patterns), scan.object_range)
            if self.hints:
                quads = list(filter(compile_condition(scan.condition), quads))
            self.random.shuffle(quads)
            start = 0
        else:
            first_asked, quads, start = scan.cursor
            assert asked == first_asked
        size = min(self.page_size, (self.hints and scan.limit) or self.page_size)
        end = start + (self.random.randint(0, size) if size < 10 else size)
        self.quads_sent += len(quads[start:end])
        return Page(quads[start:end], (asked, quads, end) if end < len(quads) else None)

    def _within(self, quads, object_range):
        if object_range is None or not self.hints:
            return quads
        low, high = object_range
        return [q for q in quads if (key := magnitude(q[2])) is not None and low <= key <= high]


def term_of(node):
    """A pyoxigraph term as one of ours."""
    if node is None:
        return None
    return "" if isinstance(node, pyoxigraph.DefaultGraph) else str(node)


def quads_of(parsed):
    return [tuple(map(term_of, quad)) for quad in parsed]


def trig(text):
    prefixes = f"@prefix : <{EX}> . @prefix xsd: <http://www.w3.org/2001/XMLSchema#> . "
    return quads_of(pyoxigraph.parse(prefixes + text, pyoxigraph.RdfFormat.TRIG))


def term(text):
    return trig(f":s :p {text} .")[0][2]


def rows(text, data="", **context):
    """The rows of a query, on a source or on TriG text."""
    source = MemorySource(trig(data)) if isinstance(data, str) else data
    return source.run(evaluate_query(parse_query(PREFIX + text), QueryInputs(**context)))[1]


def table(*lines):
    """Rows from lines of Turtle terms, in which `-` is unbound."""
    return [tuple(None if cell == "-" else term(cell) for cell in line.split()) for line in lines]
