"""One NATS connection, run on an asyncio loop in its own thread, and called from trio.

It is never reconnected, since the library would then send what it had buffered behind a gap.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import msgspec
import trio

from eventcloud.errors import AccessError, Error, InputError
from eventcloud.proxies.bridges.adapter import End
from eventcloud.proxies.bridges.brokers import Broker, needs_extra, password_of

with needs_extra("nats", "nats-py"):
    from nats import errors
    from nats.aio.client import Client
    from nats.js.errors import APIError

Result = TypeVar("Result")

TIMEOUT_S = 10.0
_CLOSING_S = 1.0
_PING_EVERY_S = 10
_UNAVAILABLE = 503


class _Client(Client):
    def _build_message(self, sid: int, subject: bytes, *rest: Any, **named: Any) -> Any:
        """The server passes on a subject that is not UTF-8, which would end the reading."""
        readable = subject.decode(errors="replace").encode()
        return super()._build_message(sid, readable, *rest, **named)

    def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> Any:
        """Before 2.17 the library uses TLS only if the server demands it, whatever it was asked.

        This runs on the server's greeting, before the password is sent.
        """
        if initial_connection and self.options.get("tls"):
            if not (info.get("tls_required") or info.get("tls_available")):
                raise errors.SecureConnWantedError
            info["tls_required"] = True
        return super()._process_info(info, initial_connection)


class NatsLink:
    """A nats-py client with its loop.

    Whatever uses `client` or `streams` must go through `call`.
    """

    def __init__(self, broker: Broker, end: End) -> None:
        self._broker, self._end = broker, end
        self._tls, self._password = broker.tls(end.options), password_of(end.options)
        self._loop = asyncio.new_event_loop()
        self._failure: asyncio.Future[Error] = self._loop.create_future()
        self._closing = asyncio.Event()
        self.client = _Client()
        self.streams = self.client.jetstream(timeout=TIMEOUT_S)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        thread = threading.Thread(target=self._run, name="nats", daemon=True)
        thread.start()
        try:
            await self.call(self._connect)
            yield
        finally:
            self._loop.call_soon_threadsafe(self._closing.set)
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(thread.join, _CLOSING_S)

    async def call(self, work: Callable[..., Awaitable[Result]], *arguments: object) -> Result:
        """Runs `work` on the connection's loop, until it is done or the connection is lost."""
        done, token = trio.Event(), trio.lowlevel.current_trio_token()

        def wake(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        future = asyncio.run_coroutine_threadsafe(self._watched(work, arguments), self._loop)
        future.add_done_callback(wake)
        try:
            await done.wait()
            return future.result()
        except (errors.Error, OSError) as error:
            raise self._explained(error) from None
        finally:
            future.cancel()

    async def request(self, operation: str, body: dict[str, Any]) -> dict[str, Any]:
        """Calls the JetStream API directly, for what the library's own calls leave out."""
        subject, data = f"$JS.API.{operation}", msgspec.json.encode(body)
        try:
            reply = await self.client.request(subject, data, TIMEOUT_S)
        except errors.NoRespondersError:
            raise self._broker.unreachable("JetStream does not answer; is it enabled?") from None
        answer: dict[str, Any] = msgspec.json.decode(reply.data)
        if "error" in answer:
            APIError.from_error(answer["error"])
        return answer

    async def streams_of(self, subject: str) -> list[str]:
        """The names of the streams that take this subject."""
        return (await self.request("STREAM.NAMES", {"subject": subject}))["streams"] or []

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._close_when_told())

    async def _close_when_told(self) -> None:
        await self._closing.wait()
        with suppress(Exception):  # it may never have been open
            await asyncio.wait_for(self.client.close(), _CLOSING_S)

    async def _watched(self, work: Callable[..., Awaitable[Result]], arguments: Any) -> Result:
        task = asyncio.ensure_future(work(*arguments))
        # What it raises after it was given up is of no interest, and asyncio would print it.
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        either: list[asyncio.Future[Any]] = [task, self._failure]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not task.done() or task.cancelled():
                raise await self._failure
            return task.result()
        finally:
            task.cancel()

    async def _connect(self) -> None:
        broker = self._broker
        await self.client.connect(
            f"{'tls' if self._tls else 'nats'}://{broker.address}",
            name=f"eventcloud-{self._end.bridge}",
            tls=self._tls,
            user=broker.user,
            password=self._password if broker.user else None,
            token=None if broker.user else self._password,
            allow_reconnect=False,
            ping_interval=_PING_EVERY_S,
            error_cb=self._on_error,
            closed_cb=self._on_closed,
        )

    async def _on_error(self, error: Exception) -> None:
        """Any other is about one message's headers, and that message is still given."""
        if isinstance(error, errors.Error | OSError):
            await self._fail(error)

    async def _on_closed(self) -> None:
        await self._fail(self.client.last_error or ConnectionError("the connection was lost"))

    async def _fail(self, error: Exception) -> None:
        if not self._failure.done():
            self._failure.set_result(self._explained(error))

    def _explained(self, error: Exception) -> Error:
        server, text = self._broker.server, str(error).lower()
        if isinstance(error, APIError) and error.code != _UNAVAILABLE and error.description:
            return InputError(f"{server}: {error.description}")
        if isinstance(error, errors.SecureConnWantedError):
            return self._broker.lacks_tls()
        if "authorization" in text:
            return self._broker.refused()
        if "permissions violation" in text:
            return AccessError(f"{server}: {error}")
        return self._broker.unreachable(error)
