"""Publications that a bridge brings: each graph of each is logged once, by whatever path it comes.

All that began in one source goes to one stream, which alone decides what it has had. It goes by a
set and not by a high-water mark, since bridges with different queries bring different parts. A
batch's origins are the bookmark of its row in the history, so they move, are backed up, are
replayed and expire with it.
"""

import json
from itertools import repeat

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.peers.access import ownership
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import streams
from eventcloud.wire.messages.forwarding import Arrival, Forward, Forwarded
from eventcloud.wire.messages.origins import Origin
from eventcloud.wire.messages.publishing import OpenSource

_PUBLISHER = "bridge"
_MARK = "\x1eorigins "
_BODY_AT = len(_MARK) + 32
"""The highest and the lowest sequence come first, in 16 hexadecimal digits each."""

_CLOCKS_APART_MS = 2000

# This matches the index in `schema`.
_OVERLAPPING = """
    SELECT bookmark, time_ms FROM history INDEXED BY arrivals
    WHERE source = ? AND bookmark GLOB char(30) || 'origins *'
    AND substr(bookmark, 10, 16) >= ? AND substr(bookmark, 26, 16) <= ?
"""


def forward(tables: Tables, command: Forward) -> Forwarded:
    source, grant, waiting = command.source, command.grant, command.as_append()
    state = streams.state_of(tables, source)
    ownership.check_source(state, grant)
    if command.stamps and len(command.stamps) != len(command.arrivals):
        raise InputError("a batch's stamps are not one for each publication")
    sequences = [sequence for sequence, _ in command.arrivals]
    lowest, highest = f"{min(sequences):016x}", f"{max(sequences):016x}"
    if known := _known(tables, command, lowest, highest):
        unwanted = "DELETE FROM history WHERE source = ? AND last = ?"
        tables.db.execute(unwanted, (source, waiting.last))
        return Forwarded(known, reached=state.sequence if state else 0)
    if streams.count_parts(tables, waiting) != command.part:
        raise InputError("parts of the publication are missing")
    if grant and grant.graph_prefixes:
        parts = streams.leading_parts(tables, waiting)
        ownership.check_batch(b"".join([*parts, command.data]), grant)

    opening = OpenSource(source, _PUBLISHER, state.epoch if state else 0, grant)
    state = streams.open_source(tables, opening)
    first, last = state.sequence + 1, state.sequence + len(sequences)
    streams.number_parts(tables, waiting, last)
    fields = [command.cloud, command.original_source, command.arrivals]
    body = json.dumps(
        [*fields, command.stamps] if command.stamps else fields, separators=(",", ":")
    )
    numbered = replace(waiting, epoch=state.epoch, first=first, last=last)
    streams.log(tables, state, numbered, _MARK + highest + lowest + body)
    return Forwarded([], last)


def origins_in(bookmark: str) -> list[Origin]:
    """One for each publication of a forwarded batch, and none for any other."""
    if not bookmark.startswith(_MARK):
        return []
    cloud, source, arrivals, stamps = _read(bookmark)
    stamped = zip(arrivals, stamps or repeat(0), strict=False)
    return [Origin(cloud, source, sequence, stamp) for (sequence, _), stamp in stamped]


def _known(tables: Tables, command: Forward, lowest: str, highest: str) -> list[tuple[int, int]]:
    offered = {(sequence, graph) for sequence, graphs in command.arrivals for graph in graphs}
    known: set[tuple[int, int]] = set()
    for bookmark, time_ms in tables.db.execute(_OVERLAPPING, (command.source, lowest, highest)):
        cloud, source, arrivals, stamps = _read(bookmark)
        if (cloud, source) == (command.cloud, command.original_source):
            known |= offered & {(number, graph) for number, graphs in arrivals for graph in graphs}
            if command.stamps and not stamps:
                known |= _logged_unstamped(command, {number for number, _ in arrivals}, time_ms)
    return sorted(known)


def _logged_unstamped(command: Forward, logged: set[int], time_ms: int) -> set[tuple[int, int]]:
    """Format 2 kept no stamps. Its sequence names the same message, if that existed by then."""
    return {
        (sequence, graph)
        for (sequence, graphs), stamp in zip(command.arrivals, command.stamps, strict=True)
        if sequence in logged and 0 < stamp <= (time_ms + _CLOCKS_APART_MS) * 1_000_000
        for graph in graphs
    }


def _read(bookmark: str) -> tuple[str, str, list[Arrival], list[int]]:
    cloud, source, arrivals, *stamps = json.loads(bookmark[_BODY_AT:])
    return cloud, source, arrivals, stamps[0] if stamps else []
