import pytest

from eventcloud.errors import QueryError
from eventcloud.peers.quads.segments.content import build
from eventcloud.peers.quads.segments.segment import Segment
from eventcloud.peers.quads.segments.snapshot import Snapshot
from eventcloud.rdf.batch import changes_of
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import MemorySource
from eventcloud.sparql.parser import parse_query, parse_update
from eventcloud.sparql.query import evaluate_query
from eventcloud.sparql.results import MEDIA_TYPES, write_select
from eventcloud.sparql.steps import Fetch, Fetched
from eventcloud.sparql.update import evaluate_update
from tests.peers.storage.zones import content_of
from tests.sparql import w3c
from tests.sparql.columns import set_few_rows


class MemoryBackend(MemorySource):
    """It answers SERVICE itself, from the case's data for each endpoint."""

    def __init__(self, services, quads=()):
        super().__init__(quads)
        self.services = services

    def answer(self, step):
        if not isinstance(step, Fetch):
            return super().answer(step)
        if step.url not in self.services:
            raise QueryError(f"{step.url} is not reachable")
        rows = MemoryBackend(self.services, self.services[step.url]).query(step.query)
        body = "".join(write_select("json", parse_query(step.query).variables, rows))
        return Fetched(MEDIA_TYPES["json"], body.encode())

    def reset(self, quads):
        super().__init__(quads)

    def source(self):
        return None

    def query(self, text):
        inputs = QueryInputs(strict_default_graph=True)
        return self.run(evaluate_query(parse_query(text), inputs, self.source()))[1]

    def update(self, text):
        (added, removed), _ = self.run(
            evaluate_update(parse_update(text), QueryInputs(), self.source())
        )
        assert set(removed) <= set(self.quads)
        assert set(added).isdisjoint(self.quads)
        self.reset(set(self.quads).difference(removed).union(added))

    def dump(self):
        return list(self.quads)


class SegmentBackend(MemoryBackend):
    """The engine reads its quads from two segments."""

    def source(self):
        halves = (list(self.quads)[start::2] for start in (0, 1))
        contents = [build([content_of(changes_of(each))]) for each in halves if each]
        return Snapshot(list(map(Segment.in_memory, contents)))


CASES = [pytest.param(case, id=case.name) for case in w3c.all_cases()]
ABSENT = pytest.mark.skip(reason=f"no W3C suite at {w3c.SUITE}; set EVENTCLOUD_W3C")


@pytest.mark.parametrize("case", CASES or [pytest.param(None, marks=ABSENT)])
def test_w3c_case(case, monkeypatch):
    case.run(MemoryBackend(case.services))
    set_few_rows(monkeypatch, 0)
    case.run(SegmentBackend(case.services))


def test_the_comparison_tells_blank_nodes_apart():
    w3c.assert_same([("_:a", "_:b"), ("_:b", "_:b")], [("_:y", "_:y"), ("_:x", "_:y")])
    with pytest.raises(AssertionError, match="blank nodes"):
        w3c.assert_same([("_:a", "_:b")], [("_:x", "_:x")])
