"""A bridge's main loop: receive a batch from the inlet, send it to the outlet, acknowledge it.

One batch is under way at a time, so behind a slow outlet the backlog stays in the source cloud or
broker, and not in this process. After a failure both ends are opened again.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from hashlib import sha256
from importlib import import_module
from types import ModuleType
from typing import NoReturn

import trio

from eventcloud.errors import (
    AccessError,
    DiskFullError,
    InputError,
    SubscriptionError,
    UnavailableError,
)
from eventcloud.proxies.bridges import brokers, cloud_inlet, clouds
from eventcloud.proxies.bridges.adapter import End, Event, Inlet, Outlet, Unreadable
from eventcloud.proxies.bridges.dead_letters import dead_letter
from eventcloud.proxies.connection.session import Session
from eventcloud.wire.messages.dead_letters import DEAD_LETTERS, SOURCE_PREFIX
from eventcloud.wire.messages.forwarding import BRIDGED, KeepDigests, digest_of
from eventcloud.wire.messages.origins import Revision

_FIRST_RETRY_S, _LAST_RETRY_S = 0.1, 2.0
_CONNECT_EVERY_S = 0.5
_REASONS_LOGGED = 3


def adapter_for(url: str) -> ModuleType:
    """The module that speaks to the broker at a checked URL. Importing it loads its library."""
    protocol, _ = brokers.SCHEMES[url.partition("://")[0]]
    return import_module(f"eventcloud.proxies.bridges.{protocol}")


async def wait_for_cloud(
    stack: AsyncExitStack,
    open_session: Callable[[], AbstractAsyncContextManager[Session]],
    timeout_s: float,
    name: str,
    warn: Callable[[str], None],
) -> Session:
    """Opens a session on the stack, with a cloud that may yet have to start. Errors `name` it."""
    deadline, has_warned = trio.current_time() + timeout_s, False
    while True:
        try:
            return await stack.enter_async_context(open_session())
        except (UnavailableError, AccessError, InputError) as error:
            if not isinstance(error, UnavailableError) or trio.current_time() >= deadline:
                raise type(error)(f"{name}: {error}") from None
            if not has_warned:
                warn(f"waiting for {name}: {error}")
            has_warned = True
        await trio.sleep(_CONNECT_EVERY_S)


@dataclass
class Bridge:
    """Forwards events from `source` to `target`.

    Each end that is a cloud has a session. A bridge without a name derives one from its ends and
    its query, so that a restart finds the same position.
    """

    source: End
    target: End
    source_session: Session | None
    target_session: Session | None
    on_ready: Callable[[str], None]
    """Told the bridge's name, once all that is published from then on will be forwarded."""
    warn: Callable[[str], None]
    forwarded: int = 0
    dead_letters: int = 0
    is_open: bool = False
    trouble: str = ""
    """Why it is trying again, if it is."""

    async def run(self) -> NoReturn:
        """Forwards until it is cancelled.

        It gives up on an unreachable end only before the first success.
        """
        cloud = self.target_session or self.source_session
        assert cloud is not None
        if self.source_session and self.source_session.cloud == self._target_cloud:
            raise InputError("both ends of the bridge are the same cloud")
        deadline, pause_s = trio.current_time() + cloud.timeout_s, _FIRST_RETRY_S
        was_ready = False
        while True:
            try:
                async with self._opened() as (inlet, outlet):
                    if not was_ready:
                        self.on_ready(self.source.bridge)
                    elif self.trouble:
                        self.warn("both ends are open again")
                    was_ready, self.is_open, self.trouble = True, True, ""
                    while True:
                        await self._move(inlet, outlet, cloud)
                        pause_s = _FIRST_RETRY_S
            except (UnavailableError, DiskFullError, OSError) as error:
                if not was_ready and trio.current_time() >= deadline:
                    raise
                if self.trouble != str(error):
                    self.warn(f"{error}; trying again")
                self.trouble = str(error)
            except SubscriptionError as error:
                raise SubscriptionError(
                    f"{error}\nTo catch up, unsubscribe it, and start the bridge with --since TIME."
                ) from None
            finally:
                self.is_open = False
            await trio.sleep(pause_s)
            pause_s = min(2 * pause_s, _LAST_RETRY_S)

    @property
    def _target_cloud(self) -> str | None:
        return self.target_session.cloud if self.target_session else None

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[tuple[Inlet, Outlet]]:
        for session in filter(None, (self.source_session, self.target_session)):
            session.refuse_if_byzantine("bridges")
        name, ends = self.source.bridge or self._default_name(), (self.source, self.target)
        self.source, self.target = (
            replace(each, bridge=name, warn=self.warn, cloud=self.target_session) for each in ends
        )
        if self.source_session is None and not self.source.has_run:
            self.source = replace(self.source, has_run=await self._has_run(from_now=False))
        async with AsyncExitStack() as stack:
            outlet: Outlet = await stack.enter_async_context(
                clouds.open_outlet(self.target_session, self.target)
                if self.target_session
                else adapter_for(self.target.location).open_outlet(self.target)
            )
            inlet: Inlet = await stack.enter_async_context(
                cloud_inlet.open_inlet(self.source_session, self.source, bool(self.target_session))
                if self.source_session
                else adapter_for(self.source.location).open_inlet(self.source)
            )
            if self.source_session is None and not self.source.has_run:
                self.source = replace(self.source, has_run=await self._has_run(from_now=True))
            yield inlet, outlet

    async def _has_run(self, from_now: bool) -> bool:
        """Whether a bridge of this name has read this broker before.

        `from_now` records that it has.

        The cloud remembers it, since a broker that has lost a bridge's position cannot say so.
        """
        assert self.target_session is not None
        mark = [digest_of(brokers.check(self.source.location).server, self.source.bridge)]
        request = KeepDigests(f"{BRIDGED}brokers", mark if from_now else [], mark)
        return bool(await self.target_session.call(request))

    def _default_name(self) -> str:
        """A cloud counts by its id, so that it does not matter how it was reached."""
        traits = [
            "" if self.source_session else self.source.location,
            self._target_cloud or self.target.location,
            (self.source.query or "").strip(),
            bool(self.source.options.get("notifications")),
        ]
        return f"bridge-{sha256(ascii(traits).encode()).hexdigest()[:12]}"

    async def _move(self, inlet: Inlet, outlet: Outlet, cloud: Session) -> None:
        received = await inlet.receive()
        failed = [each for each in received if isinstance(each, Unreadable)]
        events = [each for each in received if isinstance(each, Event)]
        if events := self._wanted(events, outlet.identity):
            refused = await outlet.send(events) or []
            passed = sum(bool(e.quads or e.notification or e.revision.removed) for e in events)
            self.forwarded += passed - len(refused)
            failed += refused
        if failed:
            await self._store_dead_letters(failed, cloud)
        await inlet.acknowledge()

    def _wanted(self, events: list[Event], identity: str) -> list[Event]:
        """Drops events that began at the outlet's end. A broker is also sent no removals."""
        wanted = []
        if self.source_session and self.target_session and not self.source.query:
            events = list(map(_without_letters, events))
        for event in events:
            is_echo = event.origin.cloud == identity and not event.notification
            if not is_echo and (self.target_session or event.quads or event.notification):
                wanted.append(event)
            elif self.target_session and (to_keep := event.revision.to_keep):
                wanted.append(replace(event, quads=[], revision=Revision(to_keep=to_keep)))
        return wanted

    async def _store_dead_letters(self, failed: list[Unreadable], cloud: Session) -> None:
        for each in failed[:_REASONS_LOGGED]:
            where = each.topic or each.origin.source
            self.warn(f"dead letter for {each.origin.sequence} of {where!r}: {each.reason}")
        if len(failed) > _REASONS_LOGGED:
            self.warn(f"and {len(failed) - _REASONS_LOGGED} more dead letters")
        self.dead_letters += len(failed)
        # A dead letter about a dead letter could be refused too, for ever.
        originals = [each for each in failed if not each.origin.source.startswith(SOURCE_PREFIX)]
        facts = self.source.bridge, self.source.options, cloud.limits, cloud.environment.now_ms()
        letters = [
            dead_letter(each, *facts) for each in originals if each.message or not each.letter
        ]
        for lost in await clouds.CloudOutlet(cloud).send(letters):
            self.warn(f"a dead letter could not be stored: {lost.reason}")


def _without_letters(event: Event) -> Event:
    """In another cloud they would pass for its own, and a retry there would publish them."""
    quads = [quad for quad in event.quads if quad[3] != DEAD_LETTERS]
    return event if len(quads) == len(event.quads) else replace(event, quads=quads)
