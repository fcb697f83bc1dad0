"""Deletes leased triples when their lease runs out. Runs on the leader of the writer's stream.

A lease is on the version that its write gave the space, so a triple that was written again stays.
That version is looked up at once, while the graph's header is sure to know it. The removal is a
transaction, and the lease is deleted only after it, so a new leader finishes the work.

Leases stay as they are while a backup runs. One that ended would leave its triples in the copy for
ever, and a write that the copy caught only part of may get another version when it is restored.
"""

from math import inf

import trio

from eventcloud.peers.dispatch import follows
from eventcloud.peers.quads.commands import KnownVersions, Marks
from eventcloud.peers.spaces.commands import LeasedTriples, UpdateLeases
from eventcloud.peers.spaces.effects import LeaseAdded
from eventcloud.peers.spaces.tables import transactions
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.commands import AwaitCommitted
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.rdf.terms import Pattern, Term
from eventcloud.wire.messages.fields import LEASE_END
from eventcloud.wire.messages.transactions import Remove, Transact

_LONGEST_SLEEP_S = 60.0
_GATHERING_S = 0.05
_WHILE_COPIED_S = 0.5


class LeaseExpirer(LeaderService):
    """Looks up new leases' versions, ends those that are due, and forgets old outcomes."""

    prepared_from = ("spaces",)

    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._leases_added = trio.Event()

    async def prepare(self) -> None:
        self._wake()

    @follows(LeaseAdded)
    def _wake(self) -> None:
        self._leases_added.set()

    async def run(self) -> None:
        while True:
            self._leases_added = trio.Event()
            wait_s = await self.leadership.retry_forever(self._round)
            with trio.move_on_after(max(0, min(wait_s, _LONGEST_SLEEP_S))):
                await self._leases_added.wait()
            await trio.sleep(_GATHERING_S)

    async def _round(self) -> float:
        """Does some of each job, so that none starves. Returns how long until there is more."""
        leadership, now_ms = self.leadership, self.leadership.clock.surely_ms
        if await leadership.read_local(Tables.is_being_copied, now_ms(), inline=True):
            return _WHILE_COPIED_S
        if new := await leadership.read_local(transactions.new_leases):
            versions = [(each.source, each.key, await self._version_of(each)) for each in new]
            await leadership.commit(UpdateLeases(versions))
        if due := await leadership.read_local(transactions.due_leases, now_ms()):
            for space in dict.fromkeys(each.space for each in due):
                await self._expire(space, [each for each in due if each.space == space])
            await leadership.commit(UpdateLeases([(each.source, each.key, 0) for each in due]))
        while await self._due_ms("outcome") <= now_ms():
            await leadership.commit(UpdateLeases([]), time_ms=now_ms())
        return 0 if new else (await self._due_ms("lease") - now_ms()) / 1000

    async def _due_ms(self, kind: str) -> float:
        return await self.leadership.read_local(transactions.next_due_ms, kind, inline=True) or inf

    async def _version_of(self, lease: LeasedTriples) -> int:
        source, sequence = lease.source, lease.sequence
        await self.router.ask_at(source, AwaitCommitted({source: sequence}))
        asked = KnownVersions(Marks.of([(0, lease.space, source, sequence, 0)]))
        return (await self.router.ask_at(lease.space, asked))[0]

    async def _expire(self, space: Term, leases: list[LeasedTriples]) -> None:
        """Removes those of the leased triples that have not been written again since."""
        latest_last = sorted(leases, key=lambda each: each.version)
        versions: dict[Pattern, int] = {
            (*triple, space): each.version for each in latest_last for triple in each.triples
        }
        source = LEASE_END + self.leadership.environment.new_id(64)
        await self.router.ask_at(
            source, Transact(source, Remove([*versions], [*versions.values()]))
        )
