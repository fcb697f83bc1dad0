"""Checks the disks of a cloud at rest.

Each zone must be on just the peers that it names, with the same records on all of them. The zones
must tile the space, one to a peer.
"""

from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from itertools import combinations
from typing import Self, cast

import trio
from msgspec.structs import replace

from eventcloud.geometry.boxes import box_of
from eventcloud.peers.storage.schema import records_of
from eventcloud.peers.storage.sharing import SharedFile
from eventcloud.peers.storage.sql import load
from eventcloud.peers.storage.state_machine import TABLES
from eventcloud.peers.storage.tables import Tables, ZoneState
from eventcloud.peers.zones.replicas import ZONE_FILE
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.virtual.disk import open_image
from eventcloud.simulations.world import SimulationError, World
from eventcloud.wire.messages.cloud import PeerId, ZoneId

_PATIENCE_S = 30.0
_POLL_S = 0.3


@dataclass(frozen=True)
class Copy:
    """One replica's file."""

    state: ZoneState
    content: bytes

    @classmethod
    def of(cls, content: bytes) -> Self:
        with closing(open_image(content)) as db:
            return cls(load(db.scalar("SELECT state FROM zone"), ZoneState), content)

    @property
    def segments(self) -> int:
        """How many it has ever stored."""
        with closing(open_image(self.content)) as db:
            return int(db.scalar("SELECT seq FROM sqlite_sequence WHERE name = 'segments'") or 0)

    def tables(self) -> dict[str, object]:
        """Its state and its records, without what depends on when it sealed, merged or packed."""
        with closing(open_image(self.content)) as db:
            tables = Tables(db, self.state, SharedFile(db))
            found = {
                name: [record for _, record in records_of(tables, table, ())]
                for name, table in TABLES.items()
                if table.compared or table.records
            }
        return {"zone": replace(self.state, quads=0), **found}


_Copies = dict[ZoneId, dict[PeerId, Copy]]


async def check_replicas(world: World) -> None:
    """Waits until each zone's replicas have applied the same entries, and compares them."""
    deadline = trio.current_time() + _PATIENCE_S
    while reason := _why_incomparable(zones := _copies(world)):
        if trio.current_time() > deadline:
            raise SimulationError(f"replicas agree: after {_PATIENCE_S:g} s of calm, {reason}")
        await trio.sleep(_POLL_S)
    for zone, copies in zones.items():
        check_alike(world, f"zone {zone}", list(copies.values()))
    _check_tiling(world, [next(iter(copies.values())).state for copies in zones.values()])


def check_alike(world: World, zone: str, copies: list[Copy]) -> None:
    first, *others = (copy.tables() for copy in copies)
    differing = [name for name in first if any(first[name] != each[name] for each in others)]
    require(not differing, "replicas agree", f"those of {zone} differ in {differing}")
    world.trace.add("cloud", "graph floors raised", len(cast(list[object], first["floors"])))
    world.trace.add("cloud", "segments sealed or merged", sum(each.segments for each in copies))


def _copies(world: World) -> _Copies:
    zones: _Copies = defaultdict(dict)
    for machine in world.machines:
        for name, content in machine.disk.image().items():
            if machine.peer and name.startswith(ZONE_FILE):
                copy = Copy.of(content)
                zones[copy.state.id][machine.peer.directory.me.id] = copy
    return zones


def _why_incomparable(zones: _Copies) -> str | None:
    """Says why the copies cannot be compared yet."""
    for zone, copies in zones.items():
        for copy in copies.values():
            if set(copy.state.membership.members) != copies.keys():
                return f"zone {zone} is on {list(copies)}, but names {copy.state.membership}"
        if len(applied := {copy.state.applied for copy in copies.values()}) > 1:
            return f"the replicas of zone {zone} have applied up to {sorted(applied)}"
    return None


def _check_tiling(world: World, zones: list[ZoneState]) -> None:
    boxes = {zone.id: box_of(zone.cuts) for zone in zones}
    for one, other in combinations(boxes, 2):
        require(not boxes[one].overlaps(boxes[other]), "zones tile", f"{one} overlaps {other}")
    covered = sum(box.volume for box in boxes.values())
    require(covered == box_of(()).volume, "zones tile", "part of the space is in no zone")
    leaders = sorted(str(zone.preferred_leader) for zone in zones)
    peers = sorted(machine.peer.directory.me.id for machine in world.machines if machine.peer)
    require(leaders == peers, "one zone per peer", f"{leaders} have zones, of {peers}")
