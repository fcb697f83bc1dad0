import sqlite3
from random import Random

import pytest

from eventcloud.errors import InputError
from eventcloud.peers.quads.tables import quads
from eventcloud.peers.raft.log import Membership, Position
from eventcloud.peers.storage.digests import Attest, TableRange, attest, samples
from eventcloud.peers.storage.sql import Database
from eventcloud.peers.storage.state_machine import file_schema
from eventcloud.peers.storage.tables import SCRATCH, Tables, ZoneState
from eventcloud.peers.streams.tables import streams
from eventcloud.rdf.batch import Batch, Change, pack
from eventcloud.wire.messages.cloud import Settings


def filled(count=300):
    db = sqlite3.connect(":memory:", isolation_level=None, factory=Database)
    db.executescript(file_schema() + SCRATCH)
    tables = Tables(db, ZoneState("zone", (), 1, "peer", Settings(), Membership(("peer",))))
    changes = [Change(f"<g{n}>", 1, [(f"<s{n}>", "<p>", f'"{n}"')], []) for n in range(count)]
    quads.store(tables, Batch(pack(changes)))
    for n in range(count // 10):
        streams.insert(tables, ("source", n, 0, n, 0, "", bytes(999)))
        db.execute("INSERT INTO mail VALUES ('box', ?, 0, ?)", (n, b"note"))
    return tables


def digest(tables, *ranges, nonce=b"nonce"):
    return attest(tables, Attest(nonce, list(ranges or [TableRange()]))).value


def sweep(tables, size_bytes):
    ranges = [TableRange(size_bytes=size_bytes)]
    while (next_range := attest(tables, Attest(b"", ranges[-1:])).next_range) != TableRange():
        ranges.append(TableRange(next_range.table, next_range.key, size_bytes))
    return ranges


def test_a_digest_depends_on_the_nonce_and_the_log_position():
    tables = filled()
    first = digest(tables)
    assert digest(filled()) == first != digest(tables, nonce=b"other")
    tables.state.applied = Position(1, 2)
    assert digest(tables) != first


@pytest.mark.parametrize(
    "tampering",
    [
        "DELETE FROM quads WHERE g = (SELECT max(g) FROM quads)",
        "UPDATE quads SET version = 2 WHERE s = (SELECT min(s) FROM quads)",
        """UPDATE terms SET text = '"-1"' WHERE text = '"150"'""",
        "UPDATE history SET data = data || x'00' WHERE last = 17",
        "DELETE FROM mail WHERE number = 29",
        "INSERT INTO spaces VALUES ('home', 'kind', 'key', '', 0, x'00')",
    ],
)
def test_a_sweep_in_short_ranges_meets_any_change(tampering):
    sound, tampered = filled(), filled()
    tampered.db.execute(tampering)
    ranges = sweep(sound, 5000)
    assert len(ranges) > 20
    assert any(digest(sound, each) != digest(tampered, each) for each in ranges)


def test_a_range_takes_at_least_one_row_however_large():
    rows, changes_of_table = 61 + 20 + 2 + 2, 3
    assert len(sweep(filled(20), 1)) == rows - changes_of_table


def test_samples_come_from_all_over():
    sound, tampered, random = filled(3000), filled(3000), Random(1)
    tampered.db.execute("DELETE FROM quads WHERE s > (SELECT max(s) * 0.9 FROM quads)")
    draws = [samples(sound, random) for _ in range(60)]
    assert 0 < sum(digest(sound, *d) != digest(tampered, *d) for d in draws) < len(draws)


@pytest.mark.parametrize(
    "table_range", [TableRange("zone; DROP TABLE quads"), TableRange("quads", (1,))]
)
def test_a_malformed_range_is_refused(table_range):
    with pytest.raises(InputError, match="no such range"):
        digest(filled(1), table_range)
