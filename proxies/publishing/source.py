"""A publisher's side of a source: sends its publications to the stream, in order and once each.

`offer` queues a publication and gives it the next sequence. A background task takes all that is
queued as one batch, and `_send` sends that as an `Append`. On the peer, it is received by
`peers.streams.service.StreamService`.

One batch is in flight at a time, and is sent again unchanged until the stream has it. The stream
knows a repeat by its sequences. Whatever is published meanwhile forms the next batch, so batches
grow with load and an idle source never waits. A large batch is followed by the next while it is
still being committed. Under a steady flow the source rests briefly between small batches, unless
someone waits for one.
"""

import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import trio
from msgspec import Struct
from msgspec.structs import replace

from eventcloud.errors import DiskFullError, Error, InputError, LimitError, UnavailableError
from eventcloud.limits import MIB, Limits
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.appender import SMALL_BYTES, Appender
from eventcloud.proxies.publishing.flushing import Flusher
from eventcloud.proxies.publishing.rejections import Rejections
from eventcloud.rdf.batch import EVERYTHING, Change, changes_of, packing
from eventcloud.rdf.terms import Quad, Term
from eventcloud.rdf.writing import nquads_size
from eventcloud.waiting import Signal, paced
from eventcloud.wire.messages.append import Append, Appended, Sequenced
from eventcloud.wire.messages.fields import UNNAMED, check_name
from eventcloud.wire.messages.publishing import AwaitProgress, OpenSource, SourceState

if TYPE_CHECKING:
    from eventcloud.proxies.signing.keys import Key
    from eventcloud.proxies.signing.seals import Signer

_BATCH_BYTES = 2 * MIB
_QUEUE_BYTES = 8 * MIB
_SMALLEST_BYTES = 64
_RENEW_EVERY_S = 600.0
_STEADY_FLOW = 2
"""If so many have come during one round trip, the next batch waits, unless someone waits for it."""
_REST_ROUNDS, _LONGEST_REST_S = 2, 0.012
_WORTH_SENDING_BYTES = MIB // 2


class Publication(Struct, gc=False):
    """What one `publish` adds and removes. It gets one sequence."""

    changes: list[Change]
    size_bytes: int
    """As N-Quads."""
    bookmark: str = ""
    """Stored with the source, for a restarted program to find its place by."""

    @classmethod
    def of(
        cls, added: list[Quad], removed: list[Quad], limits: Limits, replacing: Iterable[Term] = ()
    ) -> "Publication":
        """Groups the quads by graph. Refuses what is past the cloud's limits.

        The graphs in `replacing` lose all else that they hold.
        """
        size_bytes = nquads_size(added) + (nquads_size(removed) if removed else 0)
        if size_bytes > limits.publication_bytes:
            raise LimitError(
                f"a publication of {size_bytes} bytes is past the publication_bytes limit of "
                f"{limits.publication_bytes}"
            )
        if size_bytes > limits.term_bytes:
            short = limits.term_bytes // 4  # characters of any width
            long = (term for quad in chain(added, removed) for term in quad if len(term) > short)
            if any(len(term.encode()) > limits.term_bytes for term in long):
                raise LimitError(f"a term is past the term_bytes limit of {limits.term_bytes}")
        removed = (
            [*removed, *((*EVERYTHING, graph) for graph in replacing)] if replacing else removed
        )
        return cls(changes_of(added, removed), max(size_bytes, _SMALLEST_BYTES))

    @classmethod
    def of_event(
        cls, quads: list[Quad], limits: Limits, replace: bool, graph: Term | None = None
    ) -> "Publication":
        """A replace is of the quads' graphs, and of the one that was named even if it gets none."""
        if not replace:
            return cls.of(quads, [], limits)
        graphs = chain(() if graph is None else [graph], (quad[3] for quad in quads))
        return cls.of(quads, [], limits, dict.fromkeys(graphs))


class _Place(NamedTuple):
    sequence: int
    bookmark: str


def _signer(name: str | None, key: "Key") -> "Signer":
    from eventcloud.proxies.signing.seals import Signer

    if name is None:
        raise InputError("signing needs a named source, as subscribers trust a key for a name")
    return Signer(key)


class SourceBase:
    """What `Source` and `SpooledSource` share: a background task that sends, until it fails."""

    def __init__(self, session: Session, name: str) -> None:
        self.name = name
        self.is_open = False
        self.failure: Error | None = None
        """Why sending has stopped for good, if it has."""
        self.rejections = Rejections()
        self._session = session
        self._opening = trio.Lock()
        self._queued = Signal()
        self._progressed = Signal()
        self._scope = trio.CancelScope()

    async def wait_for_failure(self) -> None:
        """Waits until sending has failed for good, and raises why."""
        await self._progressed.until(lambda: self.failure)
        self._raise_if_failed()

    def close(self) -> None:
        """Stops at once. What is still queued is not sent."""
        self._fail(Error(f"the publisher of source {self.name!r} has been closed"))
        self._scope.cancel()

    def _raise_if_failed(self) -> None:
        if self.failure:
            raise type(self.failure)(str(self.failure))

    def _fail(self, error: Error) -> None:
        self.failure = self.failure or error
        self._progressed.notify()


class Source(SourceBase):
    """One publisher's hold on a source, and its queue. Without a name, it makes one up.

    Invariant: `durable <= sequence`. The publications in between are in flight or in the queue.
    """

    def __init__(
        self, session: Session, name: str | None, signing_key: "Key | None" = None
    ) -> None:
        self.signer = None if signing_key is None else _signer(name, signing_key)
        self._publisher_id = session.environment.new_id(64)
        name = UNNAMED + self._publisher_id if name is None else check_name(name, "source")
        super().__init__(session, name)
        self.sequence = 0
        """Of the last publication taken, sent or not."""
        self.durable = 0
        """Of the last publication that the stream has acknowledged."""
        self._appender, self._flusher = session.shared(Appender), session.shared(Flusher)
        self.bookmark = ""
        self._logged = _Place(0, "")
        """The end of the last batch that the stream has, which may not be committed yet."""
        self._epoch = 0
        self._flushed = self._awaited = 0
        self._queue: deque[Publication] = deque()
        self._queued_bytes = 0
        self._lock = threading.Lock()
        """Guards the queue, which other threads fill without a trip to the loop."""

    async def open(self) -> None:
        """Takes the source over from any other publisher, and starts sending."""
        async with self._opening:
            if self.is_open:
                return
            state = SourceState(self.name)
            while state.publisher != self._publisher_id:
                state = await self._session.call(
                    OpenSource(self.name, self._publisher_id, state.epoch)
                )
            if self.signer:
                self.signer.resume(self.name, state)
            self.sequence = self.durable = state.sequence
            self._logged = _Place(state.sequence, state.bookmark)
            if state.sequence > state.progress:
                self._flusher.note_unflushed(self.name, state.sequence)
            self._epoch, self.bookmark, self.is_open = state.epoch, state.bookmark, True
            self._session.loop.tasks.start_soon(self._run)

    def offer(self, publication: Publication) -> int | None:
        """Queues a publication and returns its sequence, unless it has to wait. For any thread."""
        with self._lock:
            self._raise_if_failed()
            if self._queued_bytes > _QUEUE_BYTES or not self.is_open:
                return None
            before_bytes = self._queued_bytes
            self._queue.append(publication)
            self._queued_bytes += publication.size_bytes
            sequence = self.sequence = self.sequence + 1
        has_filled = before_bytes <= _WORTH_SENDING_BYTES < before_bytes + publication.size_bytes
        if not before_bytes or has_filled:
            self._session.loop.soon(self._queued.notify)
        return sequence

    async def wait_for_room(self) -> None:
        if not self.is_open:
            await self.open()
        await self._progressed.until(lambda: self.failure or self._queued_bytes <= _QUEUE_BYTES)

    async def submit(self, publication: Publication) -> int:
        """Like `offer`, but opens the source and waits for room if need be."""
        while not (sequence := self.offer(publication)):
            await self.wait_for_room()
        return sequence

    async def wait_until_durable(self, sequence: int) -> None:
        self._awaited = max(self._awaited, sequence)
        self._queued.notify()
        while self.durable < sequence:
            self._raise_if_failed()
            await self._progressed.wait()

    async def flush(self) -> None:
        """Returns when all taken so far is stored and matched."""
        sequence = self.sequence
        if sequence > self._flushed:
            await self.wait_until_durable(sequence)
            if sequence > self._flushed:
                await self._flusher.flush(self.name, sequence)
            self._flushed = max(self._flushed, sequence)

    async def finish(self) -> None:
        """Flushes, and tells the cloud that no more will come."""
        await self.flush()
        self.announce_end()

    def announce_end(self) -> None:
        """Tells windows not to wait for this source. It is only a hint, so it may fail."""
        if self.is_open and not self.failure:
            self._flusher.announce_end(self.name, self._epoch)

    async def _run(self) -> None:
        with self._scope:
            try:
                await self._send_all()
            except Error as error:
                if not isinstance(error, UnavailableError):
                    with suppress(Error):
                        await self._catch_up(self._session.call_once)
                if isinstance(error, DiskFullError):  # a new epoch drops a refused batch's parts
                    with suppress(Error):
                        await self._session.call_once(OpenSource(self.name, "", self._epoch))
                unsure = f"; publications after {self.durable} were not acknowledged"
                self._fail(type(error)(f"{error}{unsure if self.sequence > self.durable else ''}"))

    async def _send_all(self) -> NoReturn:
        while True:
            with trio.move_on_after(_RENEW_EVERY_S):
                await self._queued.until(lambda: self._queue)
            if self._queue:
                await self._send_next()
            elif self.name.startswith(UNNAMED):  # the cloud forgets these once they fall silent
                with suppress(UnavailableError):
                    await self._session.call_once(OpenSource(self.name, self._publisher_id, -1))

    async def _send_next(self) -> None:
        async with self._appender.turn():
            started = trio.current_time()
            await self._send(self._take_batch())
        if len(self._queue) >= _STEADY_FLOW:
            await self._rest(trio.current_time() - started)

    async def _rest(self, round_s: float) -> None:
        """Small batches back to back would keep the peers busy however slow the flow is."""
        with trio.move_on_after(min(_REST_ROUNDS * round_s, _LONGEST_REST_S)):
            await self._queued.until(
                lambda: self._awaited > self.durable or self._queued_bytes > _WORTH_SENDING_BYTES
            )

    def _take_batch(self) -> list[Publication]:
        batch: list[Publication] = []
        room = _BATCH_BYTES
        with self._lock:
            while self._queue and (not batch or self._queue[0].size_bytes <= room):
                batch.append(self._queue.popleft())
                room -= batch[-1].size_bytes
            self._queued_bytes -= _BATCH_BYTES - room
        self._progressed.notify()
        return batch

    async def _send(self, batch: list[Publication]) -> None:
        changes = []
        for place, publication in enumerate(batch):
            for change in publication.changes:
                change.place = place
                changes.append(change)
        before = self._logged
        first, last = before.sequence + 1, before.sequence + len(batch)
        packed, bookmark = await paced(packing(changes, by_place=True)), batch[-1].bookmark
        is_pipelined = self._may_pipeline(packed)
        kind = Sequenced(self._epoch, first, last, is_pipelined)
        append = Append(self.name, kind, packed, bookmark=bookmark)
        if self.signer:
            seal = await paced(self.signer.sealing(first, last, changes))
            append = replace(append, seal=self.signer.signed(seal))
        self.rejections.add((await self._append(append, last)).rejections)
        if self.signer:
            self.signer.latest = seal
        assert last <= self.sequence
        self._logged = _Place(last, bookmark)
        self._acknowledge(before if is_pipelined else self._logged)
        if is_pipelined and not self._queue:
            await self._catch_up(self._session.call)

    def _may_pipeline(self, packed: bytes) -> bool:
        return len(packed) > SMALL_BYTES

    async def _append(self, append: Append, last: int) -> Appended:
        appended = await self._appender.append(append)
        self._flusher.note_unflushed(self.name, last)
        return appended

    async def _catch_up(self, call: Callable[[AwaitProgress], Awaitable[object]]) -> None:
        """Waits for the acknowledgement that a further batch would have brought."""
        if self._logged.sequence > self.durable:
            await call(AwaitProgress(self.name, self._logged.sequence, until_done=False))
            self._acknowledge(self._logged)

    def _acknowledge(self, place: _Place) -> None:
        self.durable, self.bookmark = place
        self._progressed.notify()
