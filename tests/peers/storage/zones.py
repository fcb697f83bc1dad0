"""A zone's tables in memory, with commands applied straight to them."""

import sqlite3

from eventcloud.peers.quads.commands import Index, ScanZone
from eventcloud.peers.raft.log import Membership, Position
from eventcloud.peers.storage.sql import Database
from eventcloud.peers.storage.state_machine import COMMANDS, READS, file_schema
from eventcloud.peers.storage.tables import SCRATCH, Tables, ZoneState
from eventcloud.rdf.batch import pack
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.reading import split_quads


class Zone:
    def __init__(self, **settings):
        db = sqlite3.connect(":memory:", isolation_level=None, factory=Database)
        db.executescript(file_schema() + SCRATCH)
        state = ZoneState("z", (), 1, "peer", Settings(**settings), Membership(("peer",)))
        self.tables = Tables(db, state)
        self.tables.is_leader = True

    def __call__(self, request):
        self.tables.state.applied = Position(1, self.tables.state.applied.index + 1)
        return (COMMANDS | READS)[type(request)].run(self.tables, request)

    def index(self, *changes):
        return self(Index(pack(changes)))

    def scan(self, patterns=(ANY_QUAD,), limit=1000, **options):
        found, patterns, key = [], list(patterns), None
        while patterns:
            page = self(ScanZone(patterns, limit, key, **options))
            assert len(split_quads(page.quads)) <= limit
            found += split_quads(page.quads)
            patterns, key = patterns[page.finished :], page.key
        return found

    def rows(self, table):
        return self.tables.db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
