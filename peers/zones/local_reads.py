"""Lets a peer read its own replicas, leader or not, and still see all that was committed.

Whatever a zone has committed is in the logs of a majority of its voters. So a replica asks enough
others to make a majority how far their logs go, and applies that much. One message to one peer does
that for all the zones of a small cloud, and nothing depends on clocks.

If this replica does not know those entries to be committed, or that peer does not answer, it asks
the zone's leader for Raft's read index instead.
"""

from collections.abc import Collection
from contextlib import suppress
from math import inf

import trio

from eventcloud.errors import UnavailableError
from eventcloud.peers.dispatch import serves
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.zones.leadership import LeaderService
from eventcloud.peers.zones.replica import Replica
from eventcloud.peers.zones.replicas import Replicas
from eventcloud.waiting import task_group
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, RedirectError
from eventcloud.wire.transport.connection import Target

_ANSWER_WITHIN_S = 0.1
_CATCH_UP_WITHIN_S = 1.0


class LogEnds(Request[list[int | None]], frozen=True):
    """Asks a peer for the last index of its log of each zone; None where it has no such replica."""

    tag = "LogEnds"
    zones: list[Target]


class ReadIndex(Request[int], frozen=True):
    """Asks a zone's leader for an index that covers all that is committed, and to spread that."""

    tag = "ReadIndex"


class ReadIndexService(LeaderService):
    @serves(ReadIndex)
    async def _read_index(self, _: ReadIndex) -> int:
        log = self.leadership.replica.log
        log.broadcast_commit()
        return await log.read_index()


class LocalReads:
    def __init__(self, router: Router, replicas: Replicas) -> None:
        self._links = router.links
        self._me = router.directory.me.id
        self._replicas = replicas
        self.disk = replicas.disk
        self.all = replicas.all
        self._was_slow: dict[PeerId, float] = {}
        """When each last failed to answer in time, so that others are asked first."""

    @serves(LogEnds)
    async def _log_ends(self, request: LogEnds) -> list[int | None]:
        found = ((self._replicas.get(zone), epoch) for zone, epoch in request.zones)
        return [r.log.last.index if r and r.state.epoch == epoch else None for r, epoch in found]

    @property
    def holds_every_zone(self) -> bool:
        return cover_the_space(self._replicas.all())

    async def caught_up(self) -> dict[Replica, int]:
        """This peer's replicas, with their epochs, once they hold all that was committed before the
        call. It gives none if it cannot soon be sure of them all.
        """
        replicas = self._replicas.all()
        before = [(each.state.epoch, each.log.membership) for each in replicas]
        with trio.move_on_after(_CATCH_UP_WITHIN_S), suppress(UnavailableError, RedirectError):
            ends = await self._ends_in_a_majority(replicas)
            if behind := [r for r in replicas if ends.get(r, inf) > r.state.applied.index]:
                async with task_group() as tasks:
                    for replica in behind:
                        tasks.start_soon(self._catch_up, replica, ends.get(replica))
            # Had the voters changed, those that were asked might have been no majority.
            if before == [(each.state.epoch, each.log.membership) for each in replicas]:
                return {r: r.state.epoch for r in replicas if r.state.frozen_for_epoch is None}
        return {}

    async def _ends_in_a_majority(self, replicas: list[Replica]) -> dict[Replica, int]:
        """The highest log index among a majority, for those zones of which one has answered."""
        asked: dict[PeerId, list[Replica]] = {}
        heard: dict[Replica, list[int]] = {}
        majorities = {}
        for replica in replicas:
            log, voters = replica.log, replica.log.membership.voters
            if log.membership_index > replica.state.applied.index or replica.was_seized:
                continue
            heard[replica] = [log.last.index] if self._me in voters else []
            majorities[replica] = len(voters) // 2 + 1
            others = [peer for peer in voters if peer != self._me and self._links.is_up(peer)]
            others.sort(key=lambda peer: (self._was_slow.get(peer, -inf), peer not in asked, peer))
            for peer in others[: majorities[replica] - len(heard[replica])]:
                asked.setdefault(peer, []).append(replica)

        async def ask(peer: PeerId, some: list[Replica]) -> None:
            request = LogEnds([(each.info.id, each.state.epoch) for each in some])
            with trio.move_on_after(_ANSWER_WITHIN_S), suppress(UnavailableError):
                for replica, end in zip(some, await self._links.call(peer, request), strict=True):
                    heard[replica] += [] if end is None else [end]
                return
            self._was_slow[peer] = trio.current_time()

        if len(asked) == 1:
            await ask(*asked.popitem())
        elif asked:
            async with task_group() as tasks:
                for each in asked.items():
                    tasks.start_soon(ask, *each)
        return {each: max(ends) for each, ends in heard.items() if len(ends) >= majorities[each]}

    async def _catch_up(self, replica: Replica, index: int | None) -> None:
        if index is None or index > replica.log.commit_index:
            target = replica.info.id, replica.state.epoch
            if leadership := self._replicas.leadership_of(target):
                await leadership.read_barrier()
                return
            if replica.log.leader in (None, self._me):
                raise RedirectError
            index = await self._links.call(replica.log.leader, ReadIndex(), target)
        await replica.catch_up(index)


def cover_the_space(replicas: Collection[Replica]) -> bool:
    """Whether the replicas' boxes fill the space without overlapping, and none is being merged."""
    leaves = {each.state.cuts for each in replicas if each.state.frozen_for_epoch is None}
    if not leaves or len(leaves) < len(replicas):
        return False
    while len(leaves) > 1:
        deepest = max(leaves, key=len)
        sibling = (*deepest[:-1], deepest[-1].opposite())
        if sibling not in leaves or deepest[:-1] in leaves:
            return False
        leaves = leaves - {deepest, sibling} | {deepest[:-1]}
    return leaves == {()}
