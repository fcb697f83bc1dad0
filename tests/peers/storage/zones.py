"""A zone's tables in memory, with commands applied straight to them."""

import sqlite3

from eventcloud.peers.commits.keys import BEGINNING
from eventcloud.peers.quads.commands import AssignVersions, Index, Marks, ScanZone
from eventcloud.peers.quads.segments.content import Content
from eventcloud.peers.quads.tables.recent import dates_of
from eventcloud.peers.quads.tables.store import store_of
from eventcloud.peers.raft.log import Membership, Position
from eventcloud.peers.storage.operations import Later
from eventcloud.peers.storage.schema import records_of
from eventcloud.peers.storage.sharing import SEGMENT_ROWS, SharedFile
from eventcloud.peers.storage.sql import Database
from eventcloud.peers.storage.state_machine import COMMANDS, READS, TABLES, file_schema
from eventcloud.peers.storage.tables import Tables, ZoneState
from eventcloud.rdf.batch import Batch, pack
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.reading import split_quads


class Zone:
    def __init__(self, segment_rows=SEGMENT_ROWS, **settings):
        db = sqlite3.connect(":memory:", isolation_level=None, factory=Database)
        db.executescript(file_schema())
        state = ZoneState("z", (), 1, "peer", Settings(**settings), Membership(("peer",)))
        self.tables = Tables(db, state, SharedFile(db, segment_rows=segment_rows))
        self.tables.is_leader = True

    def __call__(self, request):
        self.tables.state.applied = Position(1, self.tables.state.applied.index + 1)
        result = (COMMANDS | READS)[type(request)].run(self.tables, request)
        return result.work() if isinstance(result, Later) else result

    def index(self, *changes):
        self(Index(pack(changes)))

    def assign(self, source, graphs, sequences, times_ms):
        return self(AssignVersions(marks_of(source, graphs, sequences, times_ms)))

    def scan(self, patterns=(ANY_QUAD,), limit=1000, **options):
        found, key = [], None
        while True:
            page = self(ScanZone(list(patterns), limit, key, **options))
            assert len(split_quads(page.quads)) <= limit
            found += split_quads(page.quads)
            if not (key := page.key):
                return found

    def rows(self, table):
        return len(records_in(self.tables, table))

    def next_job(self, is_idle):
        jobs = (table.upkeep(self.tables, is_idle) for table in TABLES.values() if table.upkeep)
        return next(filter(None, jobs), None)

    def keep_up(self, is_idle=True):
        while job := self.next_job(is_idle):
            if outcome := job():
                outcome(self.tables)

    def segments(self):
        return store_of(self.tables).reading().segments()


def records_in(tables, table):
    return [record for _, record in records_of(tables, TABLES[table], ())]


def marks_of(source, graphs, sequences, times_ms):
    return Marks([*range(len(graphs))], graphs, [source] * len(graphs), sequences, times_ms)


def content_of(changes):
    versions = [change.version for change in changes]
    return Content.of(Batch(pack(changes)), dates_of(versions, BEGINNING))
