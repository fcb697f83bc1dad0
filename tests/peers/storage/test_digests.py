from random import Random

import pytest

from eventcloud.errors import InputError
from eventcloud.peers.control.audits.ranges import samples
from eventcloud.peers.quads.commands import Compact
from eventcloud.peers.raft.log import Position
from eventcloud.peers.storage.digests import Attest, TableRange, attest
from eventcloud.peers.storage.sql import compressed
from eventcloud.peers.streams.tables import streams
from eventcloud.rdf.batch import Change
from tests.peers.storage.zones import Zone


def change(n, version=1, value=None):
    return Change(f"<g{n}>", version, [(f"<s{n}>", "<p>", f'"{value or n}"')], [])


def filled(count=300, change=change, zone=None):
    zone = zone or Zone()
    for n in range(0, count, 10):
        zone.index(*filter(None, map(change, range(n, min(n + 10, count)))))
        zone.assign("source", [f"<g{n}>"], [n + 1], [0])
        streams.insert(zone.tables, ("source", n // 10, 0, n, 0, "", compressed(bytes(999))))
        zone.tables.db.execute("INSERT INTO mail VALUES ('box', ?, 0, ?)", (n // 10, b"note"))
        zone.keep_up(is_idle=False)
    return zone.tables


def digest(tables, *ranges, nonce=b"nonce"):
    return attest(tables, Attest(nonce, list(ranges or [TableRange()]))).work().value


def sweep(tables, size_bytes):
    ranges = [TableRange(size_bytes=size_bytes)]
    while (
        next_range := attest(tables, Attest(b"", ranges[-1:])).work().next_range
    ) != TableRange():
        ranges.append(TableRange(next_range.table, next_range.key, size_bytes))
    return ranges


def test_a_digest_depends_on_the_nonce_and_the_log_position():
    tables = filled()
    first = digest(tables)
    assert digest(filled()) == first != digest(tables, nonce=b"other")
    tables.state.applied = Position(1, 1000)
    assert digest(tables) != first


def test_a_digest_does_not_depend_on_how_the_records_are_packed():
    zone = Zone(segment_rows=32)
    loose, packed = filled(), filled(zone=zone)
    zone.keep_up()
    assert min(zone.rows("segments"), zone.rows("packed_headers")) > 1
    assert (ranges := sweep(loose, 1000)) == sweep(packed, 1000)
    assert all(digest(loose, each) == digest(packed, each) for each in ranges)


@pytest.mark.parametrize(
    "tampering",
    [
        lambda n: n < 299 and change(n),
        lambda n: change(n, version=2 if n == 0 else 1),
        lambda n: change(n, value=-1 if n == 150 else n),
        f"UPDATE history SET data = x'{compressed(bytes(1000)).hex()}' WHERE last = 17",
        "DELETE FROM mail WHERE number = 29",
        "INSERT INTO spaces VALUES ('home', 'kind', 'key', '', 0, x'00')",
    ],
    ids=["quad", "version", "term", "history", "mail", "spaces"],
)
def test_a_sweep_in_short_ranges_meets_any_change(tampering):
    sound, tampered = filled(), filled(change=tampering if callable(tampering) else change)
    if not callable(tampering):
        tampered.db.execute(tampering)
    ranges = sweep(sound, 2500)
    assert len(ranges) > 20
    assert any(digest(sound, each) != digest(tampered, each) for each in ranges)


def test_a_digest_is_of_its_log_position_whatever_is_applied_before_it_is_worked_out():
    zone = Zone(segment_rows=32)
    filled(40, zone=zone)
    zone.index(Change("<g3>", 2, [], change(3).added), Change("<g3>", 3, change(3).added, []))
    command = Attest(b"", [TableRange()])
    at_once, later = attest(zone.tables, command).work(), attest(zone.tables, command)
    zone.index(change(77))
    zone(Compact({"<g3>": 3}))
    zone.keep_up()
    assert later.work() == at_once


def test_a_range_takes_at_least_one_row_however_large():
    rows = 20 + 2 + 2 + 2
    assert len(sweep(filled(20), 1)) == rows + 1  # the last finds that no more follow


def test_samples_come_from_all_over():
    sound, random = filled(3000), Random(1)
    tampered = filled(3000, lambda n: not 2700 <= n < 3000 and change(n))
    draws = [samples(sound, random).work() for _ in range(60)]
    assert 0 < sum(digest(sound, *d) != digest(tampered, *d) for d in draws) < len(draws)


@pytest.mark.parametrize(
    "table_range", [TableRange("zone; DROP TABLE quads"), TableRange("quads", (1,))]
)
def test_a_malformed_range_is_refused(table_range):
    with pytest.raises(InputError, match="no such range"):
        digest(filled(1), table_range)
