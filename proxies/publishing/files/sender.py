"""Sends the events of files to a source.

Parsing blocks, so it runs on a worker thread, which adds each event to the source's queue while the
loop sends what is there. Each event carries the resume record as its bookmark.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

import trio

from eventcloud.errors import Error, InputError, RejectedError
from eventcloud.limits import MIB
from eventcloud.proxies.publishing.files import event_file, stdin_events
from eventcloud.proxies.publishing.files.event_file import EventFile
from eventcloud.proxies.publishing.files.options import FileOptions
from eventcloud.proxies.publishing.files.playback import PlaybackClock, time_s
from eventcloud.proxies.publishing.files.reader import STDIN
from eventcloud.proxies.publishing.files.resume import (
    REMEMBERED_FILES,
    CannotResumeError,
    FileEvent,
    FilePosition,
    ResumeRecord,
)
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.writing import Progress, no_progress
from eventcloud.rdf.terms import Quad
from eventcloud.rdf.writing import nquads_size
from eventcloud.waiting import background_tasks
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wording import counted

if TYPE_CHECKING:
    from eventcloud.proxies.offline.spooled import SpooledSource

_FLUSH_WHEN_INTERRUPTED_S = 3.0
_MOST_HELD_BYTES = 16 * MIB


class Published(NamedTuple):
    """What publishing some files did."""

    events: int
    quads: int
    skipped: int
    """How many events a resume left out. For N-Quads on stdin, how many quads."""


class FilePlayer:
    """Gives the events of files to `emit`, encrypted and at their pace. It needs no cloud."""

    def __init__(
        self, options: FileOptions, emit: Callable[[FileEvent], None], warn: Callable[[str], None]
    ) -> None:
        self._options, self._emit, self._warn = options, emit, warn
        self._clock = PlaybackClock(options.speed) if options.speed else None
        self._held: list[FileEvent] = []
        self._held_bytes = 0

    def play(self, file_event: FileEvent) -> None:
        """Holds it back while a property to encrypt may be misspelt: a later event can tell."""
        self._held.append(file_event)
        if not (misspelling := self._misspelling):
            held, self._held, self._held_bytes = self._held, [], 0
            for each in held:
                self._emit_in_time(each)
            return
        if not self._held_bytes:
            self._warn(f"warning: {misspelling} so far. Nothing more is sent until one has it")
        self._held_bytes += nquads_size(file_event[0])
        if self._held_bytes > _MOST_HELD_BYTES:
            raise InputError(misspelling)

    @property
    def _misspelling(self) -> str | None:
        return self._options.encryptor.misspelling if self._options.encryptor else None

    def _emit_in_time(self, file_event: FileEvent) -> None:
        (event, key, position), options = file_event, self._options
        if self._clock and options.time_property:
            self._clock.wait_for(time_s(event, options.time_property))
        self._emit(
            (options.encryptor.encrypt(event) if options.encryptor else event, key, position)
        )

    def play_files(self, files: list[EventFile]) -> None:
        """Plays files that have been checked."""
        if self._misspelling and not any(each.is_stream for each in files):
            raise InputError(self._misspelling)
        for each in event_file.events_of(files, self._options.time_property):
            self.play(each)
        event_file.warn_of_gaps(files, self._warn)
        self.end()

    def end(self) -> None:
        """Says which properties to encrypt no event had. Raises if one seems to be misspelt."""
        if self._misspelling:
            raise InputError(self._misspelling)
        for each in self._options.encryptor.unseen if self._options.encryptor else ():
            self._warn(f"warning: no event has {each}, so nothing of it was encrypted")


def dry_run(
    paths: Sequence[str],
    options: FileOptions,
    show: Callable[[list[Quad]], None],
    warn: Callable[[str], None],
) -> None:
    """Passes to `show` each event that would be sent."""
    files = [EventFile(path, options) for path in paths]
    event_file.check_from_start(files)
    FilePlayer(options, lambda each: show(each[0]), warn).play_files(files)


class FileSender:
    """One run of publishing files. It opens the source, unless that is open already."""

    def __init__(
        self,
        source: "Source | SpooledSource",
        options: FileOptions,
        warn: Callable[[str], None],
        progress: Progress = no_progress,
    ) -> None:
        self.is_live = False
        """Whether it sends stdin as that arrives."""
        self._source = source
        self._options = options
        self._progress = progress
        self._player = FilePlayer(options, self._send, warn)
        self._record = ResumeRecord(is_complete=False)
        self._sequence_before = self._events = self._quads = self._skipped = 0

    async def run(
        self,
        paths: Sequence[str],
        *,
        finish: bool = False,
        interruptible: AbstractAsyncContextManager[None] | None = None,
    ) -> Published:
        """Returns once all is stored and matched, or spooled. An error says how much had been.

        With `finish`, the source will publish no more. The work is done inside `interruptible`,
        which may end it early, as on a signal.
        """
        try:
            async with interruptible or nullcontext():
                await self._send_all(paths)
                await (self._source.finish() if finish else self._flush())
                self._source.rejections.raise_untold()
                return Published(self._events, self._quads, self._skipped)
            with trio.move_on_after(_FLUSH_WHEN_INTERRUPTED_S):
                await self._flush()
            raise Error("interrupted")
        except (CannotResumeError, RejectedError):
            raise
        except Error as error:
            if not (self.is_live or self._events):
                raise
            kept, verb = self._events, "spooled"
            if isinstance(self._source, Source):
                kept, verb = self._source.durable - self._sequence_before, "published"
            raise type(error)(f"{error}\n{counted(kept, 'event')} {verb} before that.") from None

    async def _send_all(self, paths: Sequence[str]) -> None:
        try:
            async with background_tasks() as tasks:
                tasks.start_soon(self._source.wait_for_failure)  # stdin may be silent meanwhile
                await trio.to_thread.run_sync(self._read, paths, abandon_on_cancel=True)
        except InputError:
            await self._flush()
            raise

    async def _flush(self) -> None:
        source = self._source
        await (source.flush() if isinstance(source, Source) else source.flush_if_reachable())

    async def _open(self) -> None:
        source = self._source
        await source.open()
        if isinstance(source, Source):  # its bookmark is that of the last durable publication
            await source.wait_until_durable(source.sequence)
        self._sequence_before = source.sequence
        self._record = ResumeRecord.read(source.bookmark, source.sequence)

    # On the worker thread

    def _read(self, paths: Sequence[str]) -> None:
        options = self._options
        if options.resume and options.time_property and len(paths) > REMEMBERED_FILES:
            raise InputError(f"resuming can follow a merge of at most {REMEMBERED_FILES} files")
        if list(paths) == [STDIN] and stdin_events.can_stream(options):
            self._read_live()
        else:
            self._read_files([EventFile(path, options) for path in paths])

    def _read_files(self, files: list[EventFile]) -> None:
        file_list = event_file.file_list_digest(files)
        if self._options.resume:
            trio.from_thread.run(self._open)
            files = event_file.check_resumed(files, self._record)
        else:
            event_file.check_from_start(files)
            trio.from_thread.run(self._open)  # only now, so that a bad file takes over from nobody
        self._record.file_list = file_list
        self._player.play_files(files)
        self._skipped = sum(file.skipped for file in files)

    def _read_live(self) -> None:
        trio.from_thread.run(self._open)
        start = FilePosition()
        if self._options.resume and self._sequence_before:
            if stdin_events.KEY not in self._record.positions:
                cause = "what this source sent before did not come from stdin."
                raise CannotResumeError("stdin", cause)
            start = self._record.positions[stdin_events.KEY]
        self.is_live, self._skipped, self._record.file_list = True, start.sent, ""
        stdin_events.StdinEvents(self._options, start, self._player.play).run()
        self._player.end()

    def _send(self, file_event: FileEvent) -> None:
        event, key, position = file_event
        publication = Publication.of_event(event, self._options.limits, self._options.replace)
        if not self._source.name.startswith(UNNAMED):
            self._record.remember(key, position)
            publication.bookmark = self._record.bookmark()
        trio.from_thread.check_cancelled()  # a thread that was abandoned must send no more
        while not self._source.offer(publication):
            trio.from_thread.run(self._source.wait_for_room)
        self._events, self._quads = self._events + 1, self._quads + len(event)
        self._progress("publishing", self._events, None)
