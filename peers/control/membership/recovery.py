"""Forced recovery of a zone whose majority is gone for good. Only an operator ever starts it.

The surviving replica with the latest log becomes the zone's only member, or an empty zone is made.
Either way the zone takes an epoch far ahead, so that a lost replica which does come back is
discarded. Committed entries may be lost, so the counters that other zones rely on are repaired.
"""

from contextlib import suppress

from msgspec.structs import astuple

from eventcloud.errors import InputError, UnavailableError
from eventcloud.geometry.boxes import WHOLE_SPACE, box_of
from eventcloud.peers.commits.commands import Settle
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.commits.snapshots import choose_snapshot
from eventcloud.peers.dispatch import serves
from eventcloud.peers.overlay.payloads import AtPoints, region
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.survey import survey
from eventcloud.peers.raft.log import Membership, Position
from eventcloud.peers.storage.tables import ZoneState
from eventcloud.peers.storage.zone_file import LoggedCommand
from eventcloud.peers.subscriptions.commands import Reinstall
from eventcloud.peers.zones.commands import (
    AdvanceCounters,
    Counters,
    FindHighestCounters,
    RaiseEpoch,
)
from eventcloud.peers.zones.replicas import Replicas
from eventcloud.peers.zones.tables.reshaping import RECOVERY_EPOCHS
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, ZoneId, ZoneInfo
from eventcloud.wire.messages.operating import Recover
from eventcloud.wire.transport.handshake import ConnectionLostError
from eventcloud.wire.transport.network import Environment

_NAMES_PER_COMMAND = 10_000


class InspectReplica(Request[Position | None], frozen=True):
    """Asks where a peer's log of the zone ends, if it has a replica with that very box."""

    tag = "InspectReplica"
    zone: ZoneInfo


class SeizeZone(Request[None], frozen=True):
    """Tells a peer to make its replica the zone's only member."""

    tag = "SeizeZone"
    zone: ZoneInfo


class Recovery:
    """Both sides of a recovery: the entry peer that runs it, and the replicas that it asks."""

    def __init__(self, router: Router, replicas: Replicas, environment: Environment) -> None:
        self._router = router
        self._replicas = replicas
        self._environment = environment

    async def recover(self, request: Recover) -> str:
        """Recovers one zone, and returns what to tell the operator."""
        found = {each.zone.id: each for each in await survey(self._router)}
        if request.zone not in found:
            raise InputError(f"there is no zone {request.zone!r}; `eventcloud status` lists them")
        status = found.pop(request.zone)
        zone = status.zone
        if status.quads is not None:
            outcome = f"zone {zone.id} has a majority, and was left as it is"
        elif survivors := await self._survivors(zone):
            survivor = max(survivors, key=survivors.__getitem__)
            await self._router.links.call(survivor, SeizeZone(zone))
            outcome = f"zone {zone.id} was recovered from its replica on peer {survivor}"
        elif request.empty:
            outcome = f"zone {zone.id} was replaced by the empty zone {await self._replace(zone)}"
        else:
            raise InputError(
                f"no replica of zone {zone.id} can be reached; --empty gives up all that it held"
            )
        silent = [id_ for id_, each in found.items() if each.quads is None]
        if waiting := [id_ for id_ in silent if await self._is_lost(id_)]:
            return f"{outcome}; go on with zone {', '.join(waiting)}"
        await self._repair()
        return outcome

    async def _is_lost(self, silent: ZoneId) -> bool:
        """Whether a zone that did not answer lacks a majority, or is just electing or merging."""
        if (zone := self._router.directory.zones.get(silent)) is None:
            return False
        holders = (await self._survivors(zone)).keys() & zone.replicas
        return 2 * len(holders) <= len(zone.replicas)

    async def _survivors(self, zone: ZoneInfo) -> dict[PeerId, Position]:
        """The zone's members that can be reached, each with the end of its log."""
        survivors = {}
        for peer in zone.members:
            with suppress(ConnectionLostError):
                if last := await self._router.links.call(peer, InspectReplica(zone)):
                    survivors[peer] = last
        return survivors

    @serves(InspectReplica)
    async def _inspect(self, request: InspectReplica) -> Position | None:
        replica = self._replicas.get(request.zone.id)
        state = replica.state if replica else self._replicas.withheld.get(request.zone.id)
        is_whole = state and box_of(state.cuts) == request.zone.box
        return self._replicas.log_end(state)[1] if state and is_whole else None

    @serves(SeizeZone)
    async def _seize(self, request: SeizeZone) -> None:
        await self._replicas.release(request.zone.id)
        replica = self._replicas.get(request.zone.id)
        if replica is None:
            raise UnavailableError(f"the replica of zone {request.zone.id} has just gone")
        replica.was_seized = True
        replica.log.force_sole_voter()
        await replica.progressed.until(lambda: replica.leadership)
        revival = LoggedCommand(replica.state.epoch, self._environment.now_ms(), RaiseEpoch())
        index = replica.log.propose(revival.encode()).index
        await replica.progressed.until(lambda: replica.state.applied.index >= index)

    async def _replace(self, zone: ZoneInfo) -> str:
        """Makes an empty zone here with the same box, and returns its id."""
        directory, epoch = self._router.directory, zone.epoch + RECOVERY_EPOCHS
        alone = Membership((directory.me.id,))
        zone_id = self._environment.new_id(32)
        state = ZoneState(zone_id, zone.cuts, epoch, None, directory.settings, alone)
        await self._replicas.create(state)
        return state.id

    async def _repair(self) -> None:
        """Raises graphs' versions and sources' sequences above any that some zone has seen.

        It also raises the logical clocks, and has the subscriptions installed again. It needs every
        zone to answer.
        """
        highest = Counters({}, {})
        for found in await self._router.gather(lambda _: FindHighestCounters()):
            for known, seen in zip(astuple(highest), astuple(found), strict=True):
                known.update({name: max(n, known.get(name, 0)) for name, n in seen.items()})

        def request_for(_: ZoneInfo, share: AtPoints[str]) -> AdvanceCounters:
            own = ({n: known[n] for n in share.items if n in known} for known in astuple(highest))
            return AdvanceCounters(Counters(*own))

        names = list(highest.versions | highest.sequences)
        for start in range(0, len(names), _NAMES_PER_COMMAND):
            payload = AtPoints[str].by_name(names[start : start + _NAMES_PER_COMMAND])
            await self._router.scatter(payload, request_for)
        time = (await choose_snapshot(self._router, [WHOLE_SPACE])).time
        await self._router.scatter(region(), lambda *_: Settle(CommitKey.end_of(time), []))
        await self._router.scatter(region(), lambda *_: Reinstall())
