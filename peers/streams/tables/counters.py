"""Repairs the counters of a zone that has lost data in a forced recovery.

The rest of the cloud still remembers the versions and sequences that the zone gave out. Giving one
out again would make a new publication look like a repeat, to be dropped in silence. So every zone
is asked for the highest that it has seen, and the recovered zone's counters are raised to those.
"""

from itertools import chain

from msgspec.structs import replace

from eventcloud.peers.quads.tables.headers import PACKING
from eventcloud.peers.quads.tables.quads import highest_versions
from eventcloud.peers.storage.effects import Reloaded
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.zones.commands import AdvanceCounters, Counters, FindHighestCounters
from eventcloud.wire.messages.publishing import SourceState


@read(FindHighestCounters)
def find(tables: Tables, _: FindHighestCounters) -> Counters:
    sequences: dict[str, int] = {}
    marks = tables.db.execute("SELECT source, sequence FROM marks").fetchall()
    for source, sequence in chain(marks, (row[2:4] for _, row in PACKING.records(tables, ()))):
        if sequence > sequences.get(source, 0):
            sequences[source] = sequence
    return Counters(highest_versions(tables), sequences)


@command(AdvanceCounters)
def advance_counters(tables: Tables, command: AdvanceCounters) -> None:
    tables.report(Reloaded("history"))  # its streams may now end at later sequences
    db = tables.db
    PACKING.loosen(tables, list(command.counters.versions))
    for graph, version in command.counters.versions.items():
        if version > (db.scalar("SELECT max(version) FROM headers WHERE graph = ?", graph) or 0):
            db.execute(
                "INSERT INTO headers VALUES (?, ?, '', 0, ?, 0)", (graph, version, tables.now_ms)
            )
    for source, sequence in command.counters.sequences.items():
        state = streams.state_of(tables, source) or SourceState(source)
        if sequence > state.sequence:
            state = replace(state, sequence=sequence, epoch=state.epoch + 1, publisher="")
            streams.save(tables, state)
