"""The commands that change the zone itself: its box, its preferred leader, its settings, its pins.

A split leaves the lower half with the zone and makes the upper half a new one. A merge is the
reverse: the upper sibling freezes, its records are staged in the lower one's log, and the lower one
alone decides whether it absorbs them. So a zone holds its low corner for as long as it lives.
"""

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.geometry.boxes import Cut
from eventcloud.geometry.points import GRAPH, coordinate, name_point
from eventcloud.peers.raft.log import Position
from eventcloud.peers.storage import records
from eventcloud.peers.storage.disk_space import Needs, Purpose
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.schema import (
    TABLES,
    ByGraph,
    ByName,
    ByQuad,
    Custom,
    WithMailbox,
    tables_placed,
)
from eventcloud.peers.storage.sql import with_checksum, without_checksum
from eventcloud.peers.storage.tables import HistoryPin, Tables, ZoneState
from eventcloud.peers.zones import commands
from eventcloud.wire.messages.records import ImportRecords, PinHistory

RECOVERY_EPOCHS = 1000
"""More epochs than the lost replicas can have gone through unseen."""


@command(commands.ClaimZone)
def claim(tables: Tables, command: commands.ClaimZone) -> bool:
    if not _is_as_seen(tables.state, command):
        return False
    if splits(tables.state, command):
        keep_side(tables, command.cut.opposite())
    else:
        tables.state.preferred_leader = command.peer
    return True


def splits(state: ZoneState, command: commands.ClaimZone) -> bool:
    """Whether applying the command will split the zone."""
    return _is_as_seen(state, command) and state.preferred_leader is not None


def _is_as_seen(state: ZoneState, command: commands.ClaimZone) -> bool:
    return (state.epoch, state.preferred_leader) == (command.epoch, command.preferred_leader)


def become_child(tables: Tables, command: commands.ClaimZone) -> None:
    """Turns a copy of the zone that is about to split into the new zone."""
    keep_side(tables, command.cut)
    fresh = {"applied": Position(1, 1), "revision": 1, "absorbed": ()}
    tables.state = replace(tables.state, id=command.child, preferred_leader=command.peer, **fresh)


def keep_side(tables: Tables, cut: Cut) -> None:
    """Deletes every row that lies on the other side of the cut."""
    db, state = tables.db, tables.state
    db.create_function("keeps_term", 1, lambda term: cut.keeps(coordinate(term)))
    db.create_function("keeps_name", 1, lambda name: cut.keeps(name_point(name)[cut.axis]))
    for name, table in sorted(TABLES.items()):
        match table.placement:
            case ByName(column):
                db.execute(f"DELETE FROM {name} WHERE NOT keeps_name({column})")
            case ByGraph() if cut.axis == GRAPH:
                db.execute(f"DELETE FROM {name} WHERE NOT keeps_term(graph)")
            case Custom(split) | ByQuad(split):
                split(tables, cut)
    for table in tables_placed(WithMailbox):
        db.execute(f"DELETE FROM {table.name} WHERE mailbox NOT IN (SELECT id FROM mailboxes)")
    state.cuts += (cut,)
    _enter_epoch(tables, state.epoch + 1)


@command(commands.Vacate)
def vacate(tables: Tables, command: commands.Vacate) -> None:
    if tables.state.preferred_leader == command.peer:
        tables.state.preferred_leader = None


@command(commands.Freeze, disk=lambda _: Needs(Purpose.ADDING, None))
def freeze(tables: Tables, command: commands.Freeze) -> None:
    state = tables.state
    if state.epoch == command.epoch and state.cuts and state.cuts[-1].upper:
        state.frozen_for_epoch = command.sibling_epoch
        if command.release_preferred_leader:
            state.preferred_leader = None
        _enter_epoch(tables, state.epoch + 1)


@command(commands.Thaw)
def thaw(tables: Tables, _: commands.Thaw) -> None:
    tables.state.frozen_for_epoch = None
    _enter_epoch(tables, tables.state.epoch + 1)


@command(commands.StageRecords)
def stage(tables: Tables, command: commands.StageRecords) -> bool:
    if tables.state.epoch != command.epoch:
        return False
    row = command.page, command.kind, with_checksum(command.records)
    tables.db.execute("REPLACE INTO staged VALUES (?, ?, ?)", row)
    return True


@command(commands.Absorb)
def absorb(tables: Tables, command: commands.Absorb) -> bool:
    state, sibling = tables.state, command.sibling
    if sibling.id in state.absorbed:
        return True
    if state.epoch != command.epoch:
        return False
    is_sibling = state.cuts == (*sibling.cuts[:-1], sibling.cuts[-1].opposite())
    if not is_sibling or tables.db.scalar("SELECT count(*) FROM staged") != command.pages:
        # A refusal must be final, and a new epoch makes it so.
        _enter_epoch(tables, state.epoch + 1)
        return False
    for kind, page in tables.db.execute("SELECT kind, records FROM staged ORDER BY page"):
        records.import_records(tables, ImportRecords(kind, without_checksum(page)))
    configure(tables, commands.Configure(command.settings))
    state.cuts = state.cuts[:-1]
    state.preferred_leader = state.preferred_leader or sibling.preferred_leader
    state.absorbed += (sibling.id, *command.absorbed)
    state.pins = command.pins | state.pins
    state.clock_ceiling, state.commit_time, state.compacted_time = map(
        max, state.times, command.times
    )
    _enter_epoch(tables, max(state.epoch, sibling.epoch) + 1)
    return True


@command(commands.RaiseEpoch)
def raise_epoch(tables: Tables, _: commands.RaiseEpoch) -> None:
    tables.state.preferred_leader = tables.state.frozen_for_epoch = None
    _enter_epoch(tables, tables.state.epoch + RECOVERY_EPOCHS)


@command(commands.RaiseCeiling, inline=True)
def raise_ceiling(tables: Tables, command: commands.RaiseCeiling) -> None:
    tables.state.raise_ceiling(command.time)


def _enter_epoch(tables: Tables, epoch: int) -> None:
    assert epoch > tables.state.epoch
    tables.state.epoch = epoch
    tables.db.execute("DELETE FROM staged")


@command(commands.Configure)
def configure(tables: Tables, command: commands.Configure) -> None:
    tables.state.settings = tables.state.settings.merged(command.settings)


@command(PinHistory)
def pin(tables: Tables, command: PinHistory) -> None:
    if not 0 <= command.for_s <= 24 * 3600:
        raise InputError("a pin lasts at most a day")
    until_ms = tables.now_ms + int(command.for_s * 1000)
    pins = tables.state.pins | {command.holder: HistoryPin(until_ms, command.is_replay)}
    tables.state.pins = {who: each for who, each in pins.items() if each.until_ms > tables.now_ms}
