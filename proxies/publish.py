"""The Publish proxy: sends one source's events to the cloud, in order and exactly once.

`publish` parses its data in the caller's thread, adds the publication to the source's queue, and
returns a receipt. A task on the connection's loop sends the queue in batches: see `Source` in
publishing/source.py. With a spool the queue is on disk: see offline/spooled.py.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from numbers import Real
from operator import itemgetter
from os import PathLike
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from uuid import UUID

import trio

from eventcloud.errors import Error, InputError, UnsupportedError
from eventcloud.proxies.connection import styles
from eventcloud.proxies.connection.arguments import (
    check_path,
    check_reading,
    check_timeout,
    check_type,
)
from eventcloud.proxies.connection.inputs import (
    Contexts,
    Data,
    TermLike,
    in_graph,
    term_of,
)
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.connection.styles import operation
from eventcloud.proxies.publishing.reading import ReadOptions
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.rdf.reading import parse_text
from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad, Term, iri
from eventcloud.wire.messages.fields import UNNAMED

if TYPE_CHECKING:
    from eventcloud.proxies.contexts import Converter
    from eventcloud.proxies.contexts.declaration import Declared
    from eventcloud.proxies.offline.folder import FolderPath
    from eventcloud.proxies.offline.spooled import SpooledSource
    from eventcloud.proxies.publishing.files.sender import Published
    from eventcloud.proxies.signing.keys import Key, Keys

log = logging.getLogger(__name__)

_CHECKPOINT_EVERY = 64
"""An async publisher lets other tasks run after this many publications."""
_LONG_TEXT = 256 * 1024
"""An async publisher parses a text of more characters than this on a worker thread."""
_TEXT = str, bytes
_GRAPH_OF = itemgetter(3)


class ReceiptBase(styles.ApiObject):
    """The one definition of `Receipt` and `AsyncReceipt`."""

    def __init__(self, publisher: "PublisherBase[Any]", sequence: int) -> None:
        self._publisher = publisher
        self.sequence = sequence
        """The publication's number in its source, counted from 1."""

    @property
    def durable(self) -> bool:
        """Whether a majority of replicas has it on disk, and every query sees it."""
        return self._publisher._source.durable >= self.sequence and not self.rejection

    @property
    def rejection(self) -> str | None:
        """Why it was not stored, once the cloud has said that it breaks a shape."""
        return self._publisher._source.rejections.reason_for(self.sequence)

    @operation
    async def wait(self, timeout: float | None = None) -> None:
        """Returns once it is `durable`, or raises `RejectedError` or `TimeoutError`."""
        check_timeout(timeout)
        if not self.durable:
            await self._publisher._run(self._wait, timeout)
            self._publisher._source.rejections.raise_for(self.sequence)

    async def _wait(self, timeout: float | None) -> None:
        with trio.move_on_after(float("inf") if timeout is None else max(0, timeout)):
            await self._publisher._source.wait_until_durable(self.sequence)
            return
        raise TimeoutError(f"publication {self.sequence} was not acknowledged in time")


class Receipt(ReceiptBase, styles.Blocking):
    """What `publish` returns: a publication's number, and a way to wait until it is durable."""


class AsyncReceipt(ReceiptBase, styles.Async):
    """`Receipt`, for trio and asyncio."""


ReceiptT = TypeVar("ReceiptT", bound=ReceiptBase)


async def converter_for(
    session: Session, source: "Source | SpooledSource", context: "Declared"
) -> "Converter":
    """The function that converts a publisher's events from its `context` to the cloud's."""
    from eventcloud.proxies.contexts import compile_for_publisher

    if isinstance(source, Source):
        return await compile_for_publisher(session, context)
    return await source.converter(context)


def new_source(
    session: Session,
    name: str | None,
    spool: "FolderPath | None",
    spool_bytes: int | None,
    signing_key: "Key | None",
) -> "Source | SpooledSource":
    """A source that is not yet open, whose queue is in memory or else in a spool."""
    if spool is None:
        if spool_bytes is not None:
            raise InputError("spool_bytes needs a spool")
        return Source(session, name, signing_key)
    if signing_key is not None:
        raise InputError("a spool cannot be combined with a signing key")
    from eventcloud.proxies.offline.spooled import open_spooled

    return open_spooled(session, spool, name, spool_bytes)


class PublisherBase(styles.ApiObject, Generic[ReceiptT]):
    """The one definition of `PublishProxy` and `AsyncPublishProxy`."""

    _receipt: type[ReceiptT]

    def __init__(
        self,
        session: Session,
        source: str | None,
        context: "Declared | None" = None,
        spool: "FolderPath | None" = None,
        spool_bytes: int | None = None,
        signing_key: "Key | None" = None,
    ) -> None:
        super().__init__(session)
        check_path("spool", spool)
        check_type("spool_bytes", spool_bytes, Real | None, "a number of bytes")
        self._context = context
        self._convert: Converter | None = None
        self._source = new_source(session, source, spool, spool_bytes, signing_key)
        session.closers[self._close] = None
        self._opened_if_blocking()

    @property
    def source(self) -> str:
        """The source's name: as given, or else made up."""
        return self._source.name

    @property
    def sequence(self) -> int:
        """The number of the source's last publication, by this publisher or an earlier one."""
        return self._source.sequence

    @property
    def backlog(self) -> int:
        """How many publications the cloud has yet to acknowledge."""
        return self._source.sequence - self._source.durable

    @property
    def head(self) -> str | None:
        """If it signs, the last acknowledged link of its chain, to give to `verify` later."""
        signer = self._source.signer if isinstance(self._source, Source) else None
        return signer.latest.head if signer and signer.latest else None

    @operation
    async def publish(
        self,
        data: Data,
        format: str | None = None,
        *,
        graph: TermLike = None,
        replace: bool = False,
        base: str | None = None,
        contexts: Contexts | None = None,
        encode_iris: bool = False,
        template: str | PathLike[str] | None = None,
        lift: Mapping[str, object] | None = None,
    ) -> ReceiptT:
        """Makes one publication, in which each named graph is an event. Returns its receipt.

        Triples go to `graph`, or else to a new graph. With `replace`, the graphs that it writes to
        lose whatever else they held. It returns at once, unless 8 MiB are already waiting to be
        sent; then it waits. With a spool, the publication by then outlives this process.

        `contexts` has local copies of remote JSON-LD contexts, by URL, and is only for parsing. The
        units and terms of the events are the `context` that the publisher was made with.

        With a `template` (text, a `Path`, or a stored one's name) the data is a table or JSON,
        perhaps as a dict, and `lift` holds the options that `eventcloud.lift` takes.
        """
        if self._context is not None and not self._convert:
            await self._open()
        check_reading(format, base, contexts, encode_iris)
        target, publication = None if graph is None else term_of(graph, "graph"), None
        is_quick = self._blocks or not _is_slow_to_parse(data)
        if (
            is_quick
            and isinstance(data, _TEXT)
            and not (contexts or encode_iris or template or lift)
        ):
            try:
                quads = parse_text(data, format, base, self._session.limits)
                publication = self._publication(quads, target, replace)
            except UnsupportedError:
                pass  # it may name a JSON-LD context that the cloud has
        if publication is None:
            reading = ReadOptions(format, base, contexts, encode_iris, template, lift)
            read, known = await reading.reader(self, data, target)

            def parse() -> Publication:
                return self._publication(list(read()), target, replace)

            async def parsed() -> Publication:
                in_thread = partial(trio.to_thread.run_sync, parse, abandon_on_cancel=True)
                return parse() if is_quick else await self._run(in_thread)

            publication = await known.retrying(parsed)
        # Before it is queued, so that a cancelled call has published nothing.
        if not self._blocks and self._source.sequence % _CHECKPOINT_EVERY == 0:
            await self._run(trio.lowlevel.checkpoint)
        while not (sequence := self._source.offer(publication)):
            await self._run(self._source.wait_for_room)
        return self._receipt(self, sequence)

    @operation
    async def publish_files(
        self,
        *files: str | PathLike[str],
        format: str | None = None,
        base: str | None = None,
        contexts: Contexts | None = None,
        encode_iris: bool = False,
        split_on: TermLike = None,
        graph: TermLike = None,
        replace: bool = False,
        resume: bool = False,
        time_property: TermLike = None,
        speed: float | None = None,
        template: str | PathLike[str] | None = None,
        per_file: str | PathLike[str] | None = None,
        lift: Mapping[str, object] | None = None,
        encrypt: Sequence[TermLike] = (),
        readers: "Keys" = (),
    ) -> "Published":
        """Publishes the events in files, each as one publication, as `eventcloud publish` does.

        Every file is checked before anything is sent, and "-" is stdin. It returns the numbers of
        `events`, `quads` and `skipped` events once all are stored and matched, or spooled.

        `split_on` is a class, each of whose instances becomes an event. `resume` skips what this
        source has sent of the files before. `time_property` sorts and merges the events by its
        value, and `speed` then keeps their spacing, so many times as fast. `replace` is as for
        `publish`.

        `template` and `lift` are as for `publish`, and make an event of each row or JSON value. The
        literals of the properties in `encrypt` are encrypted for the public keys in `readers`.
        """
        from eventcloud.proxies.publishing.files import encrypting, options, reader, sender

        for file in files:
            check_type("files", file, str | PathLike, "paths")
        check_reading(format, base, contexts, encode_iris)
        check_type("speed", speed, Real | None, "a number")
        check_type("encrypt", encrypt, list | tuple, "a list of properties")
        if resume and self.source.startswith(UNNAMED):
            raise InputError("`resume` needs a named source, which remembers what it has sent")
        if template is None and (per_file or lift):
            raise InputError("the options for lifting need a `template`")
        if self._context is not None and not self._convert:
            await self._open()
        lift = {**(lift or {}), "per_file": per_file}
        file_reader = reader.FileReader(format, base, contexts, None, encode_iris, template, lift)
        secret = [term_of(each, "predicate") or "" for each in encrypt]
        chosen = options.FileOptions(
            await self._run(file_reader.in_cloud, self._session),
            term_of(split_on, "subject"),
            term_of(graph, "graph"),
            term_of(time_property, "predicate"),
            speed,
            resume,
            encrypting.Encryptor(secret, readers) if secret or readers else None,
            self._convert,
            self._session.limits,
            replace,
        )
        run = sender.FileSender(self._source, chosen, log.warning).run
        return await self._run(run, [os.fspath(file) for file in files])

    @operation
    async def sync(self) -> None:
        """Returns once everything published so far is on a disk: the spool's, or the cloud's."""
        await self._run(self._sync)

    @operation
    async def flush(self) -> None:
        """Returns once everything published so far is stored and matched.

        If some of it broke a shape, and no receipt has said so, it then raises `RejectedError`.
        """
        await self._run(self._source.flush)
        self._source.rejections.raise_untold()

    @operation
    async def close(self) -> None:
        """Flushes, and publishes no more. A spool keeps what an outage holds back."""
        await self._leave(None)

    def _publication(self, quads: list[Quad], target: Term | None, replace: bool) -> Publication:
        if not quads and not (replace and target is not None):
            raise InputError("there is nothing to publish: the event has no quads")
        if DEFAULT_GRAPH in map(_GRAPH_OF, quads):
            quads = list(in_graph(quads, self._fresh_graph() if target is None else target))
        quads = self._convert(quads) if self._convert else quads
        return Publication.of_event(quads, self._session.limits, replace, target)

    async def _open(self) -> None:
        await self._run(self._take_over)

    async def _take_over(self) -> None:
        try:
            if self._context is not None and not self._convert:  # a bad one takes nothing over
                self._convert = await converter_for(self._session, self._source, self._context)
            await self._source.open()
        except Error:
            if not isinstance(self._source, Source):  # its folder must not stay locked
                await self._close(flush=False)
            raise

    async def _sync(self) -> None:
        if isinstance(self._source, Source):
            await self._source.wait_until_durable(self.sequence)
        else:
            self._source.sync()

    def _fresh_graph(self) -> str:
        return iri(UUID(int=self._session.environment.random.getrandbits(128), version=4).urn)

    async def _close(self, flush: bool = True) -> None:
        try:
            if flush and self._close in self._session.closers:
                await self._source.finish()
                self._source.rejections.raise_untold()
        finally:
            self._session.closers.pop(self._close, None)
            self._source.close()

    async def _leave(self, error: BaseException | None) -> None:
        """What was published before an error is still sent, but that error is the one to raise."""
        if self._close not in self._session.closers:
            return
        is_interrupt = not isinstance(error, Exception | SystemExit | GeneratorExit | None)
        if is_interrupt and self.backlog and isinstance(self._source, Source):
            log.warning("interrupted: %r may lack its last %d events", self.source, self.backlog)
        with suppress(Error) if error else nullcontext():
            await self._run(self._close, flush=not is_interrupt)


class PublishProxy(PublisherBase[Receipt], styles.BlockingContext):
    """Publishes as one source. Opening it takes the source over from any earlier publisher."""

    _receipt = Receipt


class AsyncPublishProxy(PublisherBase[AsyncReceipt], styles.AsyncContext, styles.AsyncOpening):
    """`PublishProxy`, for trio and asyncio. It opens when it is awaited, or first used."""

    _receipt = AsyncReceipt


def _is_slow_to_parse(data: Data) -> bool:
    """The caller's own objects are not handed to another thread, however large."""
    return len(data) > _LONG_TEXT if isinstance(data, _TEXT) else isinstance(data, PathLike)
