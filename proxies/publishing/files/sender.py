"""Takes events to a source or a spool, or to stdout for a dry run."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from eventcloud.cli.inputs import (
    STDIN,
)
from eventcloud.cli.output import counted, write
from eventcloud.cli.progress import Report
from eventcloud.cli.publishing import file_events, live_events
from eventcloud.cli.running import in_thread, until_signalled
from eventcloud.errors import Error, InputError
from eventcloud.proxies.publish import finish
from eventcloud.proxies.publishing.files.event_file import (
    CannotResumeError,
    Cutting,
    EventFile,
    Marked,
)
from eventcloud.proxies.publishing.files.playback import Pace, time_s
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.rdf.terms import Quad, Term
from eventcloud.rdf.writing import nquads
from eventcloud.simulations.faults.oracle.ledger import Ledger
from eventcloud.waiting import background_tasks
from eventcloud.wire.messages.fields import UNNAMED

if TYPE_CHECKING:
    from eventcloud.proxies.offline.spooled import SpooledSource

Hide = Callable[[list[Quad]], list[Quad]]
"""Encrypts what the peers are not to see."""

_PARTING_S = 3.0


def _paced(
    send: Callable[[Marked], None], time_property: Term | None, speed: float | None
) -> Callable[[Marked], None]:
    if not (speed and time_property):
        return send
    pace = Pace(speed)

    def send_when_due(marked: Marked) -> None:
        pace.wait_for(time_s(marked[0], time_property))
        send(marked)

    return send_when_due


def print_events(paths: tuple[str, ...], cutting: Cutting, speed: float | None, hide: Hide) -> None:
    show = _paced(lambda marked: write(nquads(hide(marked[0]))), cutting.time_property, speed)
    files = [EventFile(path, cutting) for path in paths]
    file_events.check_afresh(files)
    for marked in file_events.events_of(files, cutting.time_property):
        show(marked)
    file_events.warn_of_barren_rows(files)


class Sender:
    """Reads on a worker thread, while the loop sends what has been read."""

    def __init__(
        self,
        source: "Source | SpooledSource",
        cutting: Cutting,
        resume: bool,
        speed: float | None,
        report: Report,
        hide: Hide,
    ) -> None:
        self._hide = hide
        self._source = source
        self._cutting = cutting
        self._resume = resume
        self._report = report
        self._send = _paced(self._send_now, cutting.time_property, speed)
        self._ledger = Ledger(is_complete=False)
        self._sequence_before = self._quads = 0
        self._skipped = ""
        self._is_live = False

    async def run(self, paths: tuple[str, ...]) -> None:
        try:
            async with until_signalled():
                await self._send_all(paths)
                return
            with trio.move_on_after(_PARTING_S):
                await self._flush()
            raise Error("interrupted")
        except CannotResumeError:
            raise
        except Error as error:
            if not self._is_live and self._source.sequence == self._sequence_before:
                raise
            source = self._source
            last, verb = (
                (source.durable, "published")
                if isinstance(source, Source)
                else (source.sequence, "spooled")
            )
            kept = counted(last - self._sequence_before, "event")
            raise type(error)(f"{error}\n{kept} {verb} before that.") from None

    async def _send_all(self, paths: tuple[str, ...]) -> None:
        try:
            async with background_tasks() as tasks:
                tasks.start_soon(self._raise_failure)
                await in_thread(self._read, paths)
        except InputError:
            await self._flush()
            raise
        await finish(self._source)

    async def _raise_failure(self) -> None:
        """One that comes while stdin is silent."""
        if isinstance(self._source, Source):
            await self._source.wait_until_durable(sys.maxsize)
        else:
            await self._source.wait_for_failure()

    async def _flush(self) -> None:
        await (self._source.flush if isinstance(self._source, Source) else self._source.finish)()

    def summary(self) -> str:
        events = counted(self._source.sequence - self._sequence_before, "event")
        done = f"{events} ({counted(self._quads, 'quad')}){self._skipped}"
        if backlog := self._source.sequence - self._source.durable:
            return f"spooled {done}; the cloud is unreachable, and the spool holds {backlog:,}"
        return f"published {done}"

    def _read(self, paths: tuple[str, ...]) -> None:
        if paths == (STDIN,) and live_events.can_stream(self._cutting):
            self._read_live()
        else:
            self._read_files([EventFile(path, self._cutting) for path in paths])

    def _read_files(self, files: list[EventFile]) -> None:
        command = file_events.command_digest(files)
        if self._resume:
            self._open()
            files = file_events.check_resumed(files, self._ledger)
        else:
            file_events.check_afresh(files)
            self._open()  # only now, so that a bad file takes the source from nobody
        self._ledger.command = command
        for marked in file_events.events_of(files, self._cutting.time_property):
            self._send(marked)
        file_events.warn_of_barren_rows(files)
        if self._resume:
            self._skipped = f"; skipped {sum(file.skipped for file in files):,} already sent"

    def _read_live(self) -> None:
        self._open()
        start = self._ledger.marks.get(live_events.KEY) if self._resume else None
        if self._resume and self._sequence_before and not start:
            raise CannotResumeError(
                "stdin", "what this source sent before did not come from stdin."
            )
        if start:
            self._skipped = f"; skipped {counted(start.sent, 'quad')} already sent"
        self._is_live, self._ledger.command = True, ""
        live_events.LiveEvents(self._cutting, start or file_events.fresh_mark(), self._send).run()

    def _open(self) -> None:
        trio.from_thread.run(self._source.open)
        self._sequence_before = self._source.sequence
        self._ledger = Ledger.read(self._source.bookmark, self._source.sequence)

    def _send_now(self, marked: Marked) -> None:
        event, key, mark = marked
        publication = Publication.of(self._hide(event), [], self._cutting.limits)
        if not self._source.name.startswith(UNNAMED):
            self._ledger.remember(key, mark)
            publication.bookmark = self._ledger.bookmark()
        while not self._source.offer(publication):
            trio.from_thread.run(self._source.wait_for_room)
        self._quads += len(event)
        self._report("publishing", self._source.sequence - self._sequence_before, None)
