"""Repairs the counters of a zone that has lost data in a forced recovery.

The rest of the cloud still remembers the versions and sequences that the zone gave out. Giving one
out again would make a new publication look like a repeat, to be dropped in silence. So every zone
is asked for the highest that it has seen, and the recovered zone's counters are raised to those.
"""

from msgspec.structs import replace

from eventcloud.peers.storage.effects import Reloaded
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.zones.commands import AdvanceCounters, Counters, FindHighestCounters
from eventcloud.wire.messages.publishing import SourceState

_VERSIONS = """
    SELECT graph, max(version) FROM (
        SELECT text AS graph, version FROM quads JOIN terms ON id = g
        UNION ALL SELECT text, version FROM changes JOIN terms ON id = g
        UNION ALL SELECT graph, floor FROM floors
    ) GROUP BY graph
"""
_SEQUENCES = """
    SELECT source, max(sequence) FROM (
        SELECT source, sequence FROM headers UNION ALL SELECT source, sequence FROM marks
    ) WHERE sequence > 0 GROUP BY source
"""


@read(FindHighestCounters)
def find(tables: Tables, _: FindHighestCounters) -> Counters:
    return Counters(dict(tables.db.execute(_VERSIONS)), dict(tables.db.execute(_SEQUENCES)))


@command(AdvanceCounters)
def advance_counters(tables: Tables, command: AdvanceCounters) -> None:
    tables.report(Reloaded("history"))  # its streams may now end at later sequences
    db = tables.db
    for graph, version in command.counters.versions.items():
        if version > (db.scalar("SELECT max(version) FROM headers WHERE graph = ?", graph) or 0):
            db.execute(
                "INSERT INTO headers VALUES (?, ?, '', 0, ?)", (graph, version, tables.now_ms)
            )
    for source, sequence in command.counters.sequences.items():
        state = streams.state_of(tables, source) or SourceState(source)
        if sequence > state.sequence:
            state = replace(state, sequence=sequence, epoch=state.epoch + 1, publisher="")
            streams.save(tables, state)
