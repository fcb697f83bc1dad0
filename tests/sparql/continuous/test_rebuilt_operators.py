"""An operator that is rebuilt from its unreleased events goes on alike, corrections and all."""

from random import Random

import pytest

from eventcloud.sparql.continuous.planning import plan_standing
from eventcloud.sparql.continuous.windows.keyed import operator_of
from eventcloud.sparql.continuous.windows.operators import TimedEvent
from eventcloud.subscription_options import parse_options, stored_options

ONE = "SELECT ?v { ?o <urn:v> ?v }"
TWO = "SELECT * { GRAPH ?a { ?o <urn:v> ?v } GRAPH ?b { ?p <urn:v> ?w } }"
ALONE = "SELECT * { GRAPH ?a { ?o <urn:v> ?v } FILTER NOT EXISTS { GRAPH ?b { ?p <urn:v> ?w } } }"


def held_events(random, timing):
    """In the order of their taking. Some readings are filtered out, and corrected all the same."""
    held, readings, watermark_ms = [], [], 10
    for arrival in range(1, 14):
        watermark_ms += random.choice([0, 0, 1, 2])
        triples = [("<urn:o>", "<urn:v>", f'"{arrival}"')]
        if readings and random.random() < 0.45:
            graph, own_ms, stated = random.choice(readings)
            removed, stated[:] = stated[:], triples * random.randrange(2)
            time_ms = max(own_ms - 1, timing.closed_by(watermark_ms))
            held += [(time_ms, arrival, graph, stated[:], own_ms, removed)] * bool(removed)
        else:
            graph, own_ms = f"<urn:{random.choice('abcd')}>", watermark_ms + random.choice([0, 3])
            readings.append((graph, own_ms, triples[:]))
            held += [(own_ms, arrival, graph, triples, own_ms, [])] * (random.random() < 0.85)
    return sorted(held)


def give(operator, time_ms, arrival, graph, triples, own_ms, removed):
    yield from operator.reach(time_ms)
    where = "source", arrival, 0, graph
    yield from operator.take(
        TimedEvent(time_ms, arrival, *where, triples, own_ms, 0, arrival, removed)
    )


def firings(plan, held, is_rebuilt):
    operator, kept, counted, found = operator_of(plan), {}, 0, []
    for each in *held, None:
        for firing in give(operator, *each) if each else operator.reach(100):
            found.append((firing.start_ms, firing.end_ms, sorted(operator.quads())))
        kept |= {each[1]: each} if each else {}
        for arrival in operator.released:
            del kept[arrival]
        counted += len(operator.released) - operator.uncounted
        found += operator.late
        operator.released, operator.uncounted, operator.late = [], 0, []
        if each and is_rebuilt():
            operator = operator_of(plan, counted)
            operator.is_restoring = True
            for old in kept.values():
                list(give(operator, *old))
            list(operator.reach(each[0]))
            operator.is_restoring = False
    assert plan.timing.kind == "count" or not kept
    return found


@pytest.mark.parametrize(
    ("query", "options"),
    [
        (ONE, {"window": "3events", "step": "1events"}),
        (ONE, {"window": "2events", "step": "3events"}),
        (ONE, {"window": "6ms", "step": "2ms"}),
        (TWO, {"window": "?a=2ms,?b=6ms"}),
        (TWO, {"within": "4ms"}),
        (ALONE, {"within": "4ms"}),
    ],
)
def test_failovers_change_no_firing(query, options):
    plan = plan_standing(query, stored_options(parse_options(options | {"time_property": "urn:t"})))
    for random in map(Random, range(300)):
        held = held_events(random, plan.timing)
        assert firings(plan, held, lambda r=random: r.random() < 0.5) == firings(plan, held, bool)
