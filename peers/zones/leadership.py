"""A peer's time as the leader of one zone, for one Raft term and one epoch.

While it lasts, the leader serves the zone's requests: it logs commands, answers reads, and passes
the rest to its services. A `LeaderService` is a feature's work that only the leader does, such as
driving publications or pushing notifications.

A service keeps nothing that it cannot rebuild from the zone's tables. So when the leadership ends,
its services and the requests under way are simply cancelled, and the next leader starts afresh.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar, TypeVarTuple, cast

import trio

from eventcloud.errors import ProtocolError, StorageError, UnavailableError
from eventcloud.peers.clock import CloudClock
from eventcloud.peers.dispatch import Effect, follows, handlers_of, listeners_of
from eventcloud.peers.overlay.router import OnDelay, Router, keep_trying
from eventcloud.peers.storage.disk import Result
from eventcloud.peers.storage.effects import Reloaded
from eventcloud.peers.storage.log_schema import novelty_in
from eventcloud.peers.storage.operations import Later
from eventcloud.peers.storage.state_machine import COMMANDS, READS
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.storage.zone_file import LoggedCommand
from eventcloud.peers.zones.failures import Failures
from eventcloud.peers.zones.logical_clock import LogicalClock
from eventcloud.peers.zones.replica import ProposedCommand, Replica
from eventcloud.waiting import Signal, task_group
from eventcloud.wire.codec import Reply, Request
from eventcloud.wire.messages.cloud import RedirectError, Settings, ZoneInfo
from eventcloud.wire.transport.network import Environment

_Arguments = TypeVarTuple("_Arguments")
_Service = TypeVar("_Service", bound="LeaderService")


class LeaderService:
    """One feature's work on a zone's leader. Each leadership makes its own instance.

    It marks its methods with `serves` and `follows`: see `peers.dispatch`. Effects may reach it
    before or during `prepare`; requests only after.
    """

    serves_frozen_zones = False
    """Whether it runs even while the zone waits to be merged."""
    prepared_from: tuple[str, ...] = ()
    """Tables that `prepare` reads. If one is `Reloaded`, as by a restore, it is called again."""

    def __init__(self, leadership: "Leadership") -> None:
        self.leadership = leadership
        self.router = leadership.router

    async def prepare(self) -> None:
        """Reads what it needs from the tables, before any request is served. It may be repeated."""

    async def run(self) -> None:
        """Its background work, which is cancelled when the leadership ends."""


class Leadership:
    """Serves a zone's requests, and gives its services the means to read and change the zone."""

    def __init__(
        self,
        replica: Replica,
        router: Router,
        environment: Environment,
        clock: CloudClock,
        services: Sequence[Callable[["Leadership"], LeaderService]],
    ) -> None:
        assert replica.log.leader == router.directory.me.id
        assert replica.state.applied.term == replica.log.term, "it has applied all that is older"
        self.replica = replica
        self.router = router
        self.environment = environment
        self.clock = clock
        self.failures = Failures(replica.info.id)
        self.term = replica.log.term
        self.epoch = replica.state.epoch
        """Neither ever changes: a new term or epoch has a new leadership."""
        self._frozen = replica.info.frozen
        self.logical_clock = LogicalClock(self)
        made = (make(self) for make in services)
        self._services = [each for each in made if each.serves_frozen_zones or not self._frozen]
        self._handlers = handlers_of(*self._services)
        self._listeners = listeners_of(self, *self._services)
        self._unstarted: deque[Callable[..., Awaitable[object]]] = deque()
        self._has_unstarted = Signal()
        self._prepared = trio.Event()
        self._lifetime = trio.CancelScope()
        self._requests: dict[trio.CancelScope, None] = {}
        """One scope for each request under way. A dict, so that they are cancelled in order."""

    @property
    def zone(self) -> ZoneInfo:
        return self.replica.info

    @property
    def settings(self) -> Settings:
        return self.replica.state.settings

    # Called by the replica

    async def run(self) -> None:
        """Prepares the services, and then runs them until `end`."""
        with self._lifetime:
            await self.clock.refresh()
            for service in self._services:
                await self.retry_forever(service.prepare)
            self._prepared.set()
            async with task_group() as tasks:
                for service in self._services:
                    tasks.start_soon(service.run)
                while True:
                    await self._has_unstarted.until(lambda: self._unstarted)
                    tasks.start_soon(self._unstarted.popleft())

    @follows(Reloaded)
    def _on_reloaded(self, table: str) -> None:
        for service in self._services:
            if table in service.prepared_from:
                self.start_soon(self.retry_forever, service.prepare)

    def end(self) -> None:
        """Cancels the services and the requests under way."""
        for scope in self._lifetime, *self._requests:
            scope.cancel()

    def announce(self, effects: list[Effect]) -> None:
        """Tells the services what a command has changed, even if its sender is no longer there."""
        for effect in effects:
            for listener in self._listeners[type(effect)]:
                listener(*effect)

    async def serve(self, request: Request[Any]) -> object:
        """Answers a request, or raises `RedirectError` if the leadership ends first."""
        if self._lifetime.cancel_called:  # an audit may still hold a leadership that has ended
            raise RedirectError
        with trio.CancelScope() as scope:
            self._requests[scope] = None
            try:
                if not self._prepared.is_set():
                    await self._prepared.wait()
                return await self._handler_for(request)(request)
            finally:
                del self._requests[scope]
        raise RedirectError

    def _handler_for(self, request: Request[Any]) -> Callable[[Any], Awaitable[Any]]:
        kind = type(request)
        if kind in self._handlers:
            return self._handlers[kind]
        if self._frozen:
            raise RedirectError
        if kind in COMMANDS:
            return self.commit
        if kind in READS:
            return self.read
        raise ProtocolError(f"a zone does not serve {kind.__name__}")

    # Called by services

    def service(self, kind: type[_Service]) -> _Service:
        return next(each for each in self._services if isinstance(each, kind))

    def start_soon(
        self, work: Callable[[*_Arguments], Awaitable[object]], *arguments: *_Arguments
    ) -> None:
        """Runs a task until the leadership ends. It begins only once all services are prepared."""
        self._unstarted.append(partial(work, *arguments))
        self._has_unstarted.notify()

    async def commit(self, command: Request[Reply], *, time_ms: int | None = None) -> Reply:
        """Logs a command. Returns its result once a majority has synced it and it is applied."""
        await self.admit(command)
        return cast(Reply, await self.propose(command, time_ms).reply())

    async def admit(self, command: Request[Any]) -> None:
        """The first half of `commit`: whatever has to be waited for before proposing."""
        assert type(command) in COMMANDS, "no replica could apply it"
        await self.replica.admit(command)
        await self.clock.follow_step()

    def propose(self, command: Request[Any], time_ms: int | None = None) -> ProposedCommand:
        """The second half, which puts the command in the log without yielding to other tasks."""
        self.check_term()
        self._check_understood(command)
        time_ms = self.environment.now_ms() if time_ms is None else time_ms
        return self.replica.propose(LoggedCommand(self.epoch, time_ms, command))

    def _check_understood(self, command: Request[Any]) -> None:
        """Refuses a command that a member with an older release could not apply."""
        directory = self.router.directory
        for member in self.replica.log.membership.members:
            peer = directory.peers.get(member)
            is_older = peer is None or peer.log_schema < directory.me.log_schema
            if is_older and (novelty := novelty_in(command)):
                raise UnavailableError(
                    f"{peer or member} runs an older release, which does not know {novelty!r}; "
                    "upgrade it first"
                )

    async def read_barrier(self) -> None:
        """Raft's read index: returns once the tables hold all that was committed before the call.

        It takes a round of heartbeats, which shows that no other peer has taken over.
        """
        self.check_term()
        index = await self.replica.log.read_index()
        await self.replica.progressed.until(lambda: self.replica.state.applied.index >= index)
        self.check_term()

    async def read(self, request: Request[Reply]) -> Reply:
        """Answers a read linearizably."""
        await self.read_barrier()
        return await self.read_applied(request)

    async def read_applied(self, request: Request[Reply]) -> Reply:
        """Answers a read from the tables as they are, which the caller knows to be enough."""
        operation = READS[type(request)]
        inline = operation.is_inline(request)
        reply = await self.read_local(operation.run, request, inline=inline)
        if isinstance(reply, Later):
            reply = await self.replica.finish(reply, inline=inline)
        return cast(Reply, reply)

    async def read_local(
        self,
        work: Callable[[Tables, *_Arguments], Result],
        *arguments: *_Arguments,
        inline: bool = False,
    ) -> Result:
        """Calls `work(tables, *arguments)` without a read barrier.

        All in the tables is committed, but there may be more.
        """

        def in_epoch(tables: Tables) -> Result:
            if tables.state.epoch != self.epoch:
                raise RedirectError
            return work(tables, *arguments)

        try:
            return await self.replica.file.read(in_epoch, inline=inline)
        except StorageError as error:
            self.replica.fail(error)
            raise RedirectError from None

    async def retry_forever(
        self,
        work: Callable[[*_Arguments], Awaitable[Result]],
        *arguments: *_Arguments,
        on_delay: OnDelay = keep_trying,
    ) -> Result:
        """Repeats work that is safe to repeat until it succeeds, or the leadership ends."""
        task: Callable[..., Awaitable[Result]] = partial(work, *arguments)
        try:
            while True:
                try:
                    return await task()
                except Exception as error:
                    pause_s = self.failures.record(task, error)
                    if isinstance(error, UnavailableError):
                        on_delay(error)
                await trio.sleep(pause_s)
        finally:
            self.failures.clear(task)

    def check_term(self) -> None:
        """Raises `RedirectError` if the term or the epoch has moved on."""
        if self.replica.log.term != self.term or self.replica.state.epoch != self.epoch:
            raise RedirectError
