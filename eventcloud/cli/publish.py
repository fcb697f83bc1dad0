"""The publish command."""

import sys

import click
import trio

from eventcloud.cli import file_events, live_events
from eventcloud.cli.file_events import CannotResumeError, Cutting, EventFile, Marked
from eventcloud.cli.inputs import (
    STDIN,
    Reading,
    event_graph_option,
    files_argument,
    reading_options,
    split_on_option,
)
from eventcloud.cli.ledger import Ledger
from eventcloud.cli.options import Parsed
from eventcloud.cli.output import counted, say
from eventcloud.cli.progress import Report, progress
from eventcloud.cli.running import Client, client_command, in_thread, until_signalled
from eventcloud.errors import Error, InputError
from eventcloud.proxies.source import Publication, Source
from eventcloud.rdf.terms import Term
from eventcloud.wire.requests import UNNAMED
from eventcloud.wire.waiting import background_tasks

_PARTING_S = 3.0


@click.command()
@files_argument
@click.option(
    "--source",
    type=Parsed("name"),
    help="Whose events these are. Each source's are numbered, and reach subscribers in order.",
)
@split_on_option
@event_graph_option
@click.option("--resume", is_flag=True, help="Skip what --source has already sent of the files.")
@reading_options
@client_command
async def publish(
    client: Client,
    files: tuple[str, ...],
    source: str | None,
    split_on: Term | None,
    graph: Term | None,
    resume: bool,
    reading: Reading,
) -> None:
    """Publish RDF files as events, and return once all are stored and matched.

    Each named graph is an event, in file order. A file's triples are one event, unless they are
    split. Every file is checked before anything is sent. N-Quads on stdin, given as -, are
    published while they arrive.

    \b
    Examples:
      eventcloud publish readings.ttl --split-on sosa:Observation
      eventcloud publish big.nq --source import --resume
      tail -f events.nq | eventcloud publish - --source station-7
    """
    if resume and source is None:
        raise click.UsageError("--resume needs --source, since the source remembers what it sent.")
    async with client.session() as session:
        cutting = Cutting(reading, session.limits, split_on, graph)
        with progress("events") as report:
            sender = _Sender(Source(session, source), cutting, resume, report)
            await sender.run(files)
    say(sender.summary())


class _Sender:
    """Reads on a worker thread, while the loop sends what has been read."""

    def __init__(self, source: Source, cutting: Cutting, resume: bool, report: Report) -> None:
        self._source = source
        self._cutting = cutting
        self._resume = resume
        self._report = report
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
                await self._source.flush()
            raise Error("interrupted")
        except CannotResumeError:
            raise
        except Error as error:
            if not self._is_live and self._source.sequence == self._sequence_before:
                raise
            stored = counted(self._source.durable - self._sequence_before, "event")
            raise type(error)(f"{error}\n{stored} published before that.") from None

    async def _send_all(self, paths: tuple[str, ...]) -> None:
        try:
            async with background_tasks() as tasks:
                # Never durable, so this only raises a failure that comes while stdin is silent.
                tasks.start_soon(self._source.wait_until_durable, sys.maxsize)
                await in_thread(self._read, paths)
        except InputError:
            await self._source.flush()
            raise
        await self._source.flush()

    def summary(self) -> str:
        events = counted(self._source.sequence - self._sequence_before, "event")
        return f"published {events} ({counted(self._quads, 'quad')}){self._skipped}"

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
        for file in files:
            for marked in file.events():
                self._send(marked)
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

    def _send(self, marked: Marked) -> None:
        event, key, mark = marked
        publication = Publication.of(event, [], self._cutting.limits)
        if not self._source.name.startswith(UNNAMED):
            self._ledger.remember(key, mark)
            publication.bookmark = self._ledger.bookmark()
        while not self._source.offer(publication):
            trio.from_thread.run(self._source.wait_for_room)
        self._quads += len(event)
        self._report("publishing", self._source.sequence - self._sequence_before, None)
