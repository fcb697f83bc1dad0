"""A peer's time as the owner of one zone, for one term and one epoch.

Everything that only an owner does is a duty of the tenure. A duty keeps nothing that it cannot
rebuild from the zone's tables: when the tenure ends, its duties and the requests that it serves
are simply cancelled, and the next owner starts afresh.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, cast

import trio

from eventcloud.errors import Error, ProtocolError, StorageError, UnavailableError
from eventcloud.peers.clock import CloudClock
from eventcloud.peers.dispatch import handlers_of, listeners_of
from eventcloud.peers.overlay.router import OnDelay, Router, keep_trying
from eventcloud.peers.quads.commands import CountZone, ScanZone
from eventcloud.peers.storage.disk import Result
from eventcloud.peers.storage.log_schema import novelty_in
from eventcloud.peers.storage.state_machine import COMMANDS, READS
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.storage.zone_file import LoggedCommand
from eventcloud.peers.zones.failures import Failures
from eventcloud.peers.zones.replica import Replica
from eventcloud.waiting import task_group
from eventcloud.wire.codec import Reply, Request
from eventcloud.wire.messages.cloud import RedirectError, Settings, ZoneInfo
from eventcloud.wire.transport.network import Environment

_REMEMBERED_QUERIES = 64


class LeaderService:
    serves_frozen_zones = False

    def __init__(self, leadership: "Leadership") -> None:
        self.leadership = leadership
        self.router = leadership.router

    async def prepare(self) -> None:
        """Runs before the tenure serves anything."""

    async def run(self) -> None:
        pass


class Leadership:
    def __init__(
        self,
        replica: Replica,
        router: Router,
        environment: Environment,
        clock: CloudClock,
        services: Sequence[type[LeaderService]],
    ) -> None:
        self.replica = replica
        self.router = router
        self.environment = environment
        self.clock = clock
        self.failures = Failures(replica.info.id)
        self.term = replica.log.term
        self.epoch = replica.state.epoch
        self._frozen = replica.info.frozen
        self._services = [
            each(self) for each in services if each.serves_frozen_zones or not self._frozen
        ]
        self._handlers = handlers_of(*self._services)
        self._listeners = listeners_of(*self._services)
        self._prepared = trio.Event()
        self._lifetime = trio.CancelScope()
        self._confirmed_for: deque[str] = deque(maxlen=_REMEMBERED_QUERIES)
        self._requests: dict[trio.CancelScope, None] = {}

    @property
    def zone(self) -> ZoneInfo:
        return self.replica.info

    @property
    def settings(self) -> Settings:
        return self.replica.state.settings

    # Its life, which the replica decides

    async def run(self) -> None:
        with self._lifetime:
            await self.clock.refresh()
            for service in self._services:
                await self.retry_forever(service.prepare)
            self._prepared.set()
            async with task_group() as tasks:
                for service in self._services:
                    tasks.start_soon(service.run)

    def end(self) -> None:
        for scope in self._lifetime, *self._requests:
            scope.cancel()

    def announce(self, changes: list[object]) -> None:
        """Tells the services what a command has changed, even if its sender is no longer there."""
        for change in changes:
            for listener in self._listeners[type(change)]:
                listener(change)

    async def serve(self, request: Request[Any]) -> object:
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

    # What duties work with

    async def commit(self, command: Request[Reply], *, time_ms: int | None = None) -> Reply:
        """Logs a command. Returns its result once a majority has synced it and it is applied."""
        await self.replica.admit(command)
        await self.clock.follow_step()
        self.check_term()
        self._check_understood(command)
        time_ms = self.environment.now_ms() if time_ms is None else time_ms
        proposal = self.replica.propose(LoggedCommand(self.epoch, time_ms, command))
        await proposal.applied.wait()
        if isinstance(proposal.result, Error):
            raise proposal.result
        return cast(Reply, proposal.result)

    def _check_understood(self, command: Request[Any]) -> None:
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
        """Returns once the tables hold all that was committed before, and nobody has taken over."""
        self.check_term()
        index = await self.replica.log.read_index()
        await self.replica.progressed.until(lambda: self.replica.state.applied.index >= index)
        self.check_term()

    async def read(self, request: Request[Reply]) -> Reply:
        query_id = request.query_id if isinstance(request, ScanZone | CountZone) else ""
        if query_id not in self._confirmed_for:
            await self.read_barrier()
            if query_id:
                self._confirmed_for.append(query_id)
        operation = READS[type(request)]
        reply: Reply = await self.read_local(
            lambda tables: operation.run(tables, request), inline=operation.is_inline(request)
        )
        return reply

    async def read_local(self, work: Callable[[Tables], Result], *, inline: bool = False) -> Result:
        """Reads the tables as they are here. What they say is true, but there may be more."""

        def in_epoch(tables: Tables) -> Result:
            if tables.state.epoch != self.epoch:
                raise RedirectError
            return work(tables)

        try:
            return await self.replica.file.read(in_epoch, inline=inline)
        except StorageError as error:
            self.replica.fail(error)
            raise RedirectError from None

    async def retry_forever(
        self, work: Callable[[], Awaitable[Result]], on_delay: OnDelay = keep_trying
    ) -> Result:
        """Repeats work that is safe to repeat until it succeeds, or the tenure ends."""
        try:
            while True:
                try:
                    return await work()
                except Exception as error:
                    pause_s = self.failures.note(work, error)
                    if isinstance(error, UnavailableError):
                        on_delay(error)
                await trio.sleep(pause_s)
        finally:
            self.failures.clear(work)

    def check_term(self) -> None:
        if self.replica.log.term != self.term or self.replica.state.epoch != self.epoch:
            raise RedirectError
