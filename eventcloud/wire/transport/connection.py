"""A connection: requests with replies, and one-way messages, in both directions over one stream.

Each message travels in an envelope, and a call's number pairs it with its reply, so many calls can
be under way at once. Cancelling a call cancels the task that serves it on the other side.

A call has no timeout of its own, since some rightly wait for long. Instead the connection is
watched: while it expects to hear something it pings each second, and after four silent seconds it
closes, and all calls on it fail. A slow link is not silent: the side that is taking in a long
message says so each second. Whatever the other side sends, the worst that follows is that this
connection closes.
"""

import errno
import logging
from collections.abc import Awaitable, Callable
from enum import IntEnum
from itertools import count
from typing import Any, NoReturn, Protocol, TypeAlias, cast

import trio

from eventcloud import errors
from eventcloud.errors import AuthenticationError, Error, ProtocolError, UnavailableError
from eventcloud.limits import MIB
from eventcloud.waiting import Signal, background_tasks, nap, task_group
from eventcloud.wire.codec import Message, Reply, Request, decode, encode, from_plain, request_from
from eventcloud.wire.messages.cloud import News, RedirectError, ZoneId
from eventcloud.wire.security.tls import IncomingTlsStream, TlsStream
from eventcloud.wire.security.tokens import Grant
from eventcloud.wire.transport import handshake
from eventcloud.wire.transport.framing import MAX_MESSAGE_BYTES, FrameReader, FrameWriter
from eventcloud.wire.transport.network import RECEIVE_BYTES, Network

log = logging.getLogger(__name__)

Target: TypeAlias = tuple[ZoneId, int]
"""The zone, and its epoch, that a request is meant for."""

DIAL_TIMEOUT_S = 3.0
_SILENCE_S = 4
_SUSPECT_SILENCE_S = 2
"""By then a ping has gone unanswered for a second."""
_MAX_HANDSHAKING = 512
_MAX_SERVED_CALLS = 10_000
_MAX_DROPPABLE_BYTES = 32 * MIB


class _Kind(IntEnum):
    CALL = 0
    REPLY = 1
    FAILURE = 2
    CANCEL = 3
    TELL = 4
    PING = 5
    PONG = 6


class _Envelope(Message, frozen=True):
    kind: _Kind
    call: int = 0
    name: str = ""
    """The type of the request, or of the error."""
    body: Any = None
    target: Target | None = None


class Handler(Protocol):
    """What serves the requests and one-way messages that arrive on a connection."""

    async def answer(
        self, connection: "Connection", request: Request[Any], target: Target | None
    ) -> object: ...

    def hear(self, connection: "Connection", message: Request[Any]) -> None:
        """Takes a one-way message. It runs in the reading task, so it must not block."""


class _NoHandler:
    async def answer(self, *_: object) -> NoReturn:
        raise ProtocolError("this side answers no requests")

    def hear(self, *_: object) -> None:
        pass


class _Call:
    def __init__(self) -> None:
        self.settled = trio.Event()
        self.answer: _Envelope | None = None


class Connection:
    """One end of a connection whose handshake is done. Nothing moves until a task calls `run`."""

    def __init__(
        self,
        stream: trio.abc.Stream,
        remote: handshake.Hello,
        reader: FrameReader,
        grant: Grant | None = None,
    ) -> None:
        self.remote = remote
        self.grant = grant
        """What the caller's token allows. None is everything: no keys, or a peer certificate."""
        self._closed = trio.Event()
        self.heard_at = trio.current_time()
        self.on_silence: Callable[[], None] = lambda: None
        """Called each second that it `is_silent`."""
        self._silent_s = 0
        self._stream = stream
        self._reader = reader
        self._writer = FrameWriter()
        self._queued = Signal()
        self._scope = trio.CancelScope()
        self._call_ids = count(1)
        self._calls: dict[int, _Call] = {}
        self._served: dict[int, trio.CancelScope] = {}
        self._told_since_heard = False

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    @property
    def is_silent(self) -> bool:
        """Whether the other side has owed a sign of life for a while, though not yet too long."""
        return self._silent_s >= _SUSPECT_SILENCE_S

    @property
    def is_congested(self) -> bool:
        """Whether small messages pile up. They overtake large ones, so those do not count."""
        return self._writer.quick_bytes >= _MAX_DROPPABLE_BYTES

    @property
    def is_transferring(self) -> bool:
        """Whether a message is only part of the way across, in either direction."""
        return bool(self._writer.queued_bytes) or self._reader.is_within_message

    @property
    def idle_s(self) -> float:
        """For how long nothing has arrived, or 0 while any call is under way."""
        return 0.0 if self._calls or self._served else trio.current_time() - self.heard_at

    async def wait_closed(self) -> None:
        await self._closed.wait()

    async def call(self, request: Request[Reply], target: Target | None = None) -> Reply:
        """Sends a request and waits for its reply. An error on the other side is raised here."""
        call = _Envelope(_Kind.CALL, next(self._call_ids), request.tag, request, target)
        answer = await self._ask(call)
        if answer.kind is _Kind.FAILURE:
            raise _error_from(answer)
        return cast(Reply, from_plain(answer.body, request.reply_type))

    async def ping(self) -> float:
        """Returns how long the round trip took."""
        asked_at = trio.current_time()
        await self._ask(_Envelope(_Kind.PING, next(self._call_ids)))
        return trio.current_time() - asked_at

    async def _ask(self, question: _Envelope) -> _Envelope:
        call_id, call = question.call, _Call()
        self._send(question)
        self._calls[call_id] = call
        if self.closed:  # perhaps by that very send
            call.settled.set()
        try:
            await call.settled.wait()
        finally:
            del self._calls[call_id]
            if call.answer is None:
                self._send(_Envelope(_Kind.CANCEL, call_id))
        if call.answer is None:
            raise handshake.ConnectionLostError("the connection was lost")
        return call.answer

    def tell(self, message: Request[None], *, bulk: bool = False) -> None:
        """Sends a one-way message without waiting.

        It is dropped if the other side is far behind.
        """
        if self._writer.queued_bytes < _MAX_DROPPABLE_BYTES:
            self.tell_surely(message, bulk=bulk)

    def tell_surely(self, message: Request[None], *, bulk: bool = False) -> None:
        """As `tell`, but it never drops the message, so the caller must watch `is_congested`."""
        self._told_since_heard = True
        self._send(_Envelope(_Kind.TELL, 0, message.tag, message), bulk=bulk)

    def close(self) -> None:
        self._closed.set()
        self._scope.cancel()
        for call in self._calls.values():
            call.settled.set()

    async def aclose(self) -> None:
        self.close()
        await trio.aclose_forcefully(self._stream)

    async def run(self, handler: Handler | None = None) -> None:
        """Serves the connection until it ends, for whatever reason."""
        try:
            with self._scope:
                async with task_group() as tasks:
                    tasks.start_soon(self._write)
                    tasks.start_soon(self._watch)
                    await self._read(handler or _NoHandler(), tasks)
                    self.close()
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass
        except ProtocolError as error:
            log.warning("closed a connection: %s", error)
        finally:
            await self.aclose()

    def _send(self, envelope: _Envelope, *, bulk: bool = False) -> None:
        if self._writer.queued_bytes > 2 * MAX_MESSAGE_BYTES:
            self.close()
        if not self.closed:
            self._writer.put(encode(envelope), bulk=bulk)
            self._queued.notify()

    async def _write(self) -> NoReturn:
        while True:
            await self._queued.until(lambda: self._writer.queued_bytes)
            await self._stream.send_all(self._writer.take())

    async def _watch(self) -> None:
        """Pings while an answer is expected and none comes, and closes after too long a silence."""
        # Counting naps, not reading the clock, forgives the other side for our own stalls.
        while self._silent_s < _SILENCE_S:
            heard_at = self.heard_at
            await nap(1)
            is_owed = self._calls or self._told_since_heard or self._silent_s
            if self.heard_at == heard_at and is_owed:
                self._silent_s += 1
                self._send(_Envelope(_Kind.PING))
                if self.is_silent:
                    self.on_silence()
            elif self.heard_at != heard_at and self._reader.is_within_message:
                self._send(_Envelope(_Kind.PONG))  # its ping may be stuck behind that message
        self.close()

    async def _read(self, handler: Handler, tasks: trio.Nursery) -> None:
        while True:
            for message in self._reader.messages():
                self._dispatch(decode(message, _Envelope), handler, tasks)
            data = await self._stream.receive_some(RECEIVE_BYTES)
            if not data:
                return
            self.heard_at = trio.current_time()
            self._told_since_heard, self._silent_s = False, 0
            self._reader.feed(data)

    def _dispatch(self, envelope: _Envelope, handler: Handler, tasks: trio.Nursery) -> None:
        match envelope.kind:
            case _Kind.TELL:
                handler.hear(self, request_from(envelope.name, envelope.body))
            case _Kind.CALL if envelope.call in self._served:
                raise ProtocolError("a call's number was used twice")
            case _Kind.CALL if len(self._served) >= _MAX_SERVED_CALLS:
                self._fail(envelope, UnavailableError("too many calls at once on one connection"))
            case _Kind.CALL:
                self._served[envelope.call] = trio.CancelScope()
                tasks.start_soon(self._serve, envelope, handler)
            case _Kind.REPLY | _Kind.FAILURE | _Kind.PONG if envelope.call in self._calls:
                self._calls[envelope.call].answer = envelope
                self._calls[envelope.call].settled.set()
            case _Kind.CANCEL if envelope.call in self._served:
                self._served[envelope.call].cancel()
            case _Kind.PING:
                self._send(_Envelope(_Kind.PONG, envelope.call))

    async def _serve(self, call: _Envelope, handler: Handler) -> None:
        try:
            with self._served[call.call]:
                reply = await handler.answer(self, request_from(call.name, call.body), call.target)
                self._send(_Envelope(_Kind.REPLY, call.call, "", reply))
        except Error as error:
            self._fail(call, error)
        except Exception as error:
            log.exception("%s failed", call.name)
            self._fail(call, Error(f"internal error in {call.name}: {error!r}"))
        finally:
            del self._served[call.call]

    def _fail(self, call: _Envelope, error: Error) -> None:
        # Names the nearest public class: a connection that we lost is not one that the caller lost.
        name = next(c.__name__ for c in type(error).__mro__ if c.__name__ in _ERRORS)
        news = error.news if isinstance(error, RedirectError) else None
        self._send(_Envelope(_Kind.FAILURE, call.call, name, (str(error), news)))


_ERRORS: dict[str, type[Error]] = {
    kind.__name__: kind
    for kind in (*vars(errors).values(), RedirectError)
    if isinstance(kind, type)
}


def _error_from(failure: _Envelope) -> Error:
    message, news = from_plain(failure.body, tuple[str, News | None])
    kind = _ERRORS.get(failure.name, Error)
    return RedirectError(message, news) if kind is RedirectError else kind(message)


async def dial(network: Network, address: str, hello: handshake.Hello) -> Connection:
    """Connects and shakes hands. The caller must then `run` the connection."""
    try:
        with trio.move_on_after(DIAL_TIMEOUT_S):
            return await _greet(await network.dial(address), hello)
    except handshake.MismatchError as error:
        raise handshake.MismatchError(f"{address}: {error}") from None
    except (OSError, handshake.ConnectionLostError, ProtocolError) as error:
        raise handshake.ConnectionLostError(f"{address}: {error}") from None
    raise handshake.ConnectionLostError(f"{address}: no answer within {DIAL_TIMEOUT_S:g} s")


async def call_once(network: Network, address: str, request: Request[Reply]) -> Reply:
    """Dials, makes one call, and hangs up."""
    connection = await dial(network, address, handshake.Hello("client"))
    async with background_tasks() as tasks:
        tasks.start_soon(connection.run)
        return await connection.call(request)


async def greet(stream: trio.abc.Stream, hello: handshake.Hello) -> Connection:
    """Shakes hands over a stream that is already open. The caller must `run` the connection."""
    with trio.move_on_after(DIAL_TIMEOUT_S):
        return await _greet(stream, hello)
    raise handshake.ConnectionLostError(f"no answer within {DIAL_TIMEOUT_S:g} s")


async def _greet(stream: trio.abc.Stream, hello: handshake.Hello) -> Connection:
    try:
        grant = await stream.admit() if isinstance(stream, IncomingTlsStream) else None
        remote, reader = await handshake.shake_hands(stream, hello)
        if grant and (remote.peer or remote.role != "client"):
            raise AuthenticationError(f"the holder of token {grant.id} claims to be a peer")
        if remote.peer and isinstance(stream, TlsStream):
            stream.check_peer(remote.peer.id, remote.peer.certificate)
        return Connection(stream, remote, reader, grant)
    except BaseException:
        await trio.aclose_forcefully(stream)
        raise


async def accept_all(
    listener: trio.abc.Listener[trio.abc.Stream],
    hello: Callable[[], handshake.Hello],
    serve: Callable[[Connection], Awaitable[None]],
) -> None:
    """Gives `serve` each connection whose other side shakes hands properly and in time.

    When too many have yet to, the oldest goes, so that silent callers cannot keep others out.
    """
    handshaking: dict[trio.abc.Stream, trio.CancelScope] = {}

    async def admit(stream: trio.abc.Stream) -> Connection | None:
        if len(handshaking) >= _MAX_HANDSHAKING:
            handshaking.pop(next(iter(handshaking))).cancel()
        try:
            with trio.move_on_after(2 * DIAL_TIMEOUT_S) as handshaking[stream]:
                return await _greet(stream, hello())
        except (ProtocolError, AuthenticationError, handshake.MismatchError) as error:
            log.warning("refused a connection: %s", error)
        except handshake.ConnectionLostError:
            pass
        finally:
            handshaking.pop(stream, None)
        return None

    async def admit_and_serve(stream: trio.abc.Stream) -> None:
        if connection := await admit(stream):
            await serve(connection)

    async with listener, task_group() as tasks:
        while True:
            try:
                tasks.start_soon(admit_and_serve, await listener.accept())
            except OSError as error:
                if error.errno not in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS):
                    raise
                log.warning("cannot accept connections: %s", error)
                await trio.sleep(0.5)
