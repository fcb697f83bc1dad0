"""The owner's duty to consumer groups: keep pulls waiting for work, and dismiss silent workers.

Who holds which lane is logged. Who is alive is not: a new owner gives every holder the whole of
its time again, so a failover costs no worker its share.
"""

from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import trio
from msgspec.structs import replace

from eventcloud.peers.dispatch import follows, serves
from eventcloud.peers.groups.changes import PartitionsChanged
from eventcloud.peers.groups.commands import RemoveWorker
from eventcloud.peers.groups.tables import partitions, pulls
from eventcloud.peers.storage.commands import Reloaded
from eventcloud.peers.subscriptions.changes import NotificationsAdded, Unsubscribed
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.waiting import Signal, nap
from eventcloud.wire.messages.groups import LONGEST_WAIT_S, SILENCE_S, Pull, Work

_TICK_S = 1.0


@dataclass
class _Member:
    heard: int
    """In ticks rather than by the clock, so that our own stalls do not count against it."""
    turn: int = 0
    is_present: bool = True
    """False once it has left, holding nothing."""


class _Crew:
    def __init__(self) -> None:
        self.members: dict[str, _Member] = {}
        self.changes = 0
        self.changed = Signal()

    def wake(self) -> None:
        self.changes += 1
        self.changed.notify()


class GroupCoordinator(LeaderService):
    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._crews: dict[str, _Crew] = {}
        self._ticks = 0
        self._needs_scan = False

    async def prepare(self) -> None:
        self._needs_scan = False
        for mailbox, worker in await self.leadership.read_local(partitions.workers):
            self._crews.setdefault(mailbox, _Crew()).members.setdefault(
                worker, _Member(self._ticks)
            )

    @follows(NotificationsAdded)
    def _note_mail(self, change: NotificationsAdded) -> None:
        for mailbox in filter(self._crews.__contains__, change.mailboxes):
            self._crews[mailbox].wake()

    @follows(PartitionsChanged)
    @follows(Unsubscribed)
    def _wake(self, change: PartitionsChanged | Unsubscribed) -> None:
        self._note_mail(NotificationsAdded([change.mailbox]))

    @follows(Reloaded)
    def _rescan(self, _: Reloaded) -> None:
        self._needs_scan = True

    async def run(self) -> NoReturn:
        while True:
            await nap(_TICK_S)
            self._ticks += 1
            if self._needs_scan:
                await self.leadership.retry_forever(self.prepare)
            for mailbox, crew in list(self._crews.items()):
                for worker in list(crew.members):
                    await self.leadership.retry_forever(
                        partial(self._dismiss_if_silent, mailbox, worker)
                    )
                if not crew.members:
                    del self._crews[mailbox]

    async def _dismiss_if_silent(self, mailbox: str, worker: str) -> None:
        members = self._crews[mailbox].members
        member = members[worker]
        if member.heard < self._ticks - SILENCE_S / _TICK_S:
            # A pull that comes from here on is logged after this, and so learns of it.
            if member.is_present:
                await self.leadership.commit(RemoveWorker(mailbox, worker))
            if member.heard < self._ticks - SILENCE_S / _TICK_S:
                del members[worker]

    @serves(Pull)
    async def _pull(self, pull: Pull) -> Work:
        has_answer = partial(pulls.has_answer, command=pull)
        if pull.grant:  # a stranger must not count as a worker, nor keep one alive
            await self.leadership.read_local(has_answer, inline=True)
        crew = self._crews.setdefault(pull.id, _Crew())
        member = crew.members.setdefault(pull.worker, _Member(self._ticks))
        member.heard, member.turn = self._ticks, max(member.turn, pull.turn)
        member.is_present = True
        if not pull.done and pull.room and pull.wait_s:
            deadline, is_due = trio.current_time() + min(pull.wait_s, LONGEST_WAIT_S), False
            while member.turn == pull.turn:
                seen, is_due = (
                    crew.changes,
                    await self.leadership.read_local(has_answer, inline=True),
                )
                if is_due or trio.current_time() >= deadline:
                    break
                with trio.move_on_at(deadline):
                    await crew.changed.until(lambda: crew.changes != seen)  # noqa: B023
            if not is_due and not pull.kept:
                member.is_present = pull.stays and member.is_present
                return Work([], [])
        if member.turn > pull.turn:  # nobody waits for this answer any more
            pull = replace(pull, room=0)
        if crew.members.get(pull.worker) is not member:  # it was dismissed while it waited
            return await self._pull(pull)
        workers = max(1, sum(each.is_present for each in crew.members.values()))
        work = await self.leadership.commit(replace(pull, workers=workers))
        if member.turn == pull.turn:
            member.is_present = pull.stays or bool(work.partitions)
        return work
