"""A zone whose headers and floors are packed answers as one whose are not."""

from random import Random

import pytest

from eventcloud.errors import Error
from eventcloud.geometry.boxes import Cut
from eventcloud.geometry.points import SIDE
from eventcloud.peers.commits.keys import BEGINNING
from eventcloud.peers.quads.commands import (
    AssignVersions,
    Compact,
    KnownVersions,
    Marks,
    Versions,
    Writers,
)
from eventcloud.peers.quads.tables import floors
from eventcloud.peers.retention.commands import ExpiredVersions, MarkExpired
from eventcloud.peers.retention.tables import expiries
from eventcloud.peers.zones.commands import FindHighestCounters
from eventcloud.peers.zones.tables import reshaping
from eventcloud.wire.messages.reading import FindVersion, ListVersions
from tests.peers.storage.zones import Zone, marks_of, records_in

GRAPHS = ["", *(f"<urn:{n}>" for n in range(150))]


def outcome(zone, request):
    try:
        return request(zone.tables) if callable(request) else zone(request)
    except Error as error:
        return str(error)


def random_requests(random, sequence, latest):
    some, one = random.sample(GRAPHS, 8), random.choice(GRAPHS)
    written = {graph: latest[graph] for graph in some[:3] if latest[graph]}
    source, repeated = random.choice(["a", "b", "~unnamed"]), random.randint(1, sequence)
    yield AssignVersions(marks_of(source, some, [*range(sequence, sequence + 8)], [sequence] * 8))
    yield random.choice([
        MarkExpired(written),
        Compact(written),
        lambda tables: expiries.prune(tables, expiries.pruning(tables, written)),
    ])  # fmt: skip
    yield from (ListVersions(one, 0), FindVersion(one, 1), FindVersion(one, None, repeated))
    yield from (Writers([(graph, 1, 3) for graph in some]), ExpiredVersions(GRAPHS))
    yield KnownVersions(
        Marks.of([(0, one, name, n, 0) for name in "ab" for n in range(1, sequence + 1, 3)])
    )
    yield lambda tables: expiries.last_writes(tables, one, 20)
    yield lambda tables: (floors.of(tables, GRAPHS), expiries.last_named(tables, one, 9))


@pytest.mark.parametrize("seed", range(4))
def test_packing_changes_no_answer(seed):
    random, loose, packed = Random(seed), Zone(), Zone(segment_rows=16)
    for step in range(40):
        latest = dict(zip(GRAPHS, loose(Versions(GRAPHS, BEGINNING)).versions, strict=True))
        assert packed(Versions(GRAPHS, BEGINNING)).versions == list(latest.values())
        for request in random_requests(random, 1 + 8 * step, latest):
            assert outcome(packed, request) == outcome(loose, request), request
        packed.keep_up()
        if step == 25:
            assert min(packed.rows("packed_headers"), packed.rows("packed_floors")) > 1
            for zone in loose, packed:
                reshaping.keep_side(zone.tables, Cut(seed, SIDE // 2, True))
    assert packed(FindHighestCounters()) == loose(FindHighestCounters())
    for table in "headers", "floors":
        assert records_in(packed.tables, table) == records_in(loose.tables, table)
