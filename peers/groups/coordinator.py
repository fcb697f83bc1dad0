"""Coordinates the consumer groups of a zone. Runs on the zone's leader.

It keeps a pull waiting until there is work, so that idle workers cost no log entries, and takes
the partitions of workers that fall silent away from them.

Who holds which partition is logged. Who is alive is not: a new leader gives every holder the whole
of its time again, so a failover costs no worker its share.
"""

from dataclasses import dataclass, field
from typing import NoReturn

import trio
from msgspec.structs import replace

from eventcloud.peers.dispatch import follows, serves
from eventcloud.peers.groups.commands import RemoveWorker
from eventcloud.peers.groups.effects import PartitionsChanged
from eventcloud.peers.groups.tables import partitions, pulls
from eventcloud.peers.subscriptions.effects import NotificationsAdded, Unsubscribed
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.waiting import nap
from eventcloud.wire.messages.groups import LONGEST_WAIT_S, SILENCE_S, Pull, Work

_TICK_S = 1.0


@dataclass
class _Member:
    """A worker that the leader has heard from, or that holds partitions."""

    heard: int
    """In ticks rather than by the clock, so that our own stalls do not count against it."""
    turn: int = 0
    """That of its latest pull."""
    is_present: bool = True
    """False once it has left, holding nothing."""


@dataclass(eq=False)
class _Group:
    """A group's members, and what wakes their waiting pulls."""

    members: dict[str, _Member] = field(default_factory=dict)
    changed: trio.Event = field(default_factory=trio.Event)
    """Set, and replaced by a new one, whenever there may be work."""


class GroupCoordinator(LeaderService):
    """Serves `Pull`, and logs `RemoveWorker` for the silent."""

    prepared_from = "mailboxes", "mail"

    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._groups: dict[str, _Group] = {}
        self._ticks = 0

    async def prepare(self) -> None:
        for mailbox, worker in await self.leadership.read_local(partitions.workers):
            group = self._groups.setdefault(mailbox, _Group())
            group.members.setdefault(worker, _Member(self._ticks))

    @follows(NotificationsAdded)
    @follows(PartitionsChanged)
    @follows(Unsubscribed)
    def _wake(self, ids: list[str]) -> None:
        for group in filter(None, map(self._groups.get, ids)):
            group.changed.set()
            group.changed = trio.Event()

    async def run(self) -> NoReturn:
        while True:
            await nap(_TICK_S)
            self._ticks += 1
            for mailbox, group in list(self._groups.items()):
                for worker in list(group.members):
                    await self.leadership.retry_forever(self._remove_if_silent, mailbox, worker)
                if not group.members:
                    del self._groups[mailbox]

    async def _remove_if_silent(self, mailbox: str, worker: str) -> None:
        members = self._groups[mailbox].members
        member = members[worker]
        if member.heard < self._ticks - SILENCE_S / _TICK_S:
            # A pull that comes from here on is logged after this, and so learns of it.
            if member.is_present:
                await self.leadership.commit(RemoveWorker(mailbox, worker))
            if member.heard < self._ticks - SILENCE_S / _TICK_S:
                del members[worker]

    @serves(Pull)
    async def _pull(self, pull: Pull) -> Work:
        if pull.grant:  # a stranger must not count as a worker, nor keep one alive
            await self.leadership.read_local(pulls.has_answer, pull, inline=True)
        group = self._groups.setdefault(pull.id, _Group())
        member = group.members.setdefault(pull.worker, _Member(self._ticks))
        member.heard, member.turn = self._ticks, max(member.turn, pull.turn)
        member.is_present = True
        if not pull.done and pull.room and pull.wait_s:
            deadline, is_due = trio.current_time() + min(pull.wait_s, LONGEST_WAIT_S), False
            while member.turn == pull.turn:
                changed = group.changed
                is_due = await self.leadership.read_local(pulls.has_answer, pull, inline=True)
                if is_due or trio.current_time() >= deadline:
                    break
                with trio.move_on_at(deadline):
                    await changed.wait()
            if not is_due and not pull.kept:
                member.is_present = pull.stays and member.is_present
                return Work([], [])
        if member.turn > pull.turn:  # nobody waits for this answer any more
            pull = replace(pull, room=0)
        if group.members.get(pull.worker) is not member:  # it was removed while it waited
            return await self._pull(pull)
        workers = max(1, sum(each.is_present for each in group.members.values()))
        work = await self.leadership.commit(replace(pull, workers=workers))
        if member.turn == pull.turn:
            member.is_present = pull.stays or bool(work.partitions)
        return work
