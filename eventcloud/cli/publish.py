"""The publish command."""

import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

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
from eventcloud.cli.ledger import REMEMBERED_FILES, Ledger
from eventcloud.cli.lifting import lifting_options
from eventcloud.cli.options import Parsed, term
from eventcloud.cli.output import counted, say, write
from eventcloud.cli.progress import Report, progress
from eventcloud.cli.recordings import Pace, time_s
from eventcloud.cli.running import Client, client_command, in_thread, until_signalled
from eventcloud.cli.sizes import parse_size
from eventcloud.errors import Error, InputError
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.proxies.publish import converter_for, finish
from eventcloud.proxies.session import Session
from eventcloud.proxies.source import Publication, Source
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.lifting import Lifting
from eventcloud.rdf.terms import Quad, Term, is_literal
from eventcloud.rdf.writing import nquads
from eventcloud.wire.requests import UNNAMED
from eventcloud.wire.waiting import background_tasks

if TYPE_CHECKING:
    from eventcloud.proxies.offline.spooled import SpooledSource

_Hide = Callable[[list[Quad]], list[Quad]]

_PARTING_S = 3.0


def _speed(text: str) -> float:
    with suppress(ValueError):
        if (speed := float(text.removesuffix("x"))) > 0:
            return speed
    raise InputError(f"{text!r} is not a number above zero")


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
@click.option(
    "--time-property",
    type=term("predicate", "iri"),
    help="Sort and merge the files' events by the time that this property gives.",
)
@click.option(
    "--speed",
    type=Parsed("factor", _speed),
    help="Keep the spacing of those times, so many times as fast.  [default: no waiting]",
)
@click.option(
    "--spool",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Keep events in this folder until the cloud has them, and so work offline.",
)
@click.option(
    "--spool-size",
    type=Parsed("size", parse_size),
    help="The most that the spool may hold, as N-Quads.  [default: 1GiB]",
)
@click.option("--sign", metavar="KEYFILE", help="Sign the events, with a key from `keys pair`.")
@click.option(
    "--encrypt",
    type=term("predicate", "iri"),
    multiple=True,
    help="Encrypt this property's literals, for each --reader. Repeatable.",
)
@click.option("--reader", metavar="FILE", multiple=True, help="A reader's public key. Repeatable.")
@click.option("--dry-run", is_flag=True, help="Print the events as N-Quads, and send nothing.")
@partial(reading_options, may_declare=True)
@lifting_options
@client_command
async def publish(
    client: Client,
    files: tuple[str, ...],
    source: str | None,
    split_on: Term | None,
    graph: Term | None,
    resume: bool,
    time_property: Term | None,
    speed: float | None,
    spool: Path | None,
    spool_size: int | None,
    sign: str | None,
    encrypt: tuple[Term, ...],
    reader: tuple[str, ...],
    dry_run: bool,
    reading: Reading,
    lifting: Lifting | None,
) -> None:
    """Publish RDF files or tables as events, and return once all are stored and matched.

    Each named graph is an event, in file order. A file's triples are one event, unless they are
    split. Every file is checked before anything is sent. N-Quads and rows on stdin, given as -,
    are published while they arrive. With --spool it also succeeds if the cloud is unreachable,
    once all are on the local disk; `eventcloud spool drain` or the next publish sends them.

    \b
    Examples:
      eventcloud publish readings.ttl --split-on sosa:Observation
      eventcloud publish big.nq --source import --resume
      tail -f events.nq | eventcloud publish - --source station-7 --spool outbox
      eventcloud publish readings.csv --template reading.ttl --dry-run
      eventcloud publish *.nq --time-property sosa:resultTime --speed 60
    """
    if spool_size is not None and not spool:
        raise click.UsageError("--spool-size needs --spool.")
    if resume and source is None and not spool:
        raise click.UsageError("--resume needs --source, since the source remembers what it sent.")
    if speed and not time_property:
        raise click.UsageError("--speed needs --time-property, which tells the events' times.")
    if lifting and (split_on or reading.format):
        raise click.UsageError("--split-on and --format are for RDF; --template reads tables.")
    if resume and dry_run:
        raise click.UsageError("--dry-run does not ask the cloud, and so cannot --resume.")
    if resume and time_property and len(files) > REMEMBERED_FILES:
        raise click.UsageError(f"--resume can follow a merge of at most {REMEMBERED_FILES} files.")
    if sign is not None and (spool or source is None):
        raise click.UsageError("--sign needs --source, and cannot be combined with --spool.")
    if bool(encrypt) != bool(reader):
        raise click.UsageError("--encrypt and --reader need each other.")
    if encrypt and reading.declared:
        raise click.UsageError("--encrypt cannot hide the originals that a declared context keeps.")
    cutting = Cutting(reading, DEFAULT_LIMITS, split_on, graph, lifting, time_property)
    hide: _Hide = list
    if hider := _Hider(encrypt, reader) if encrypt else None:
        cutting, hide = replace(cutting, convert=hider.checked), hider.hidden
    if dry_run:
        if reading.declared:  # only the cloud knows the common context
            async with client.session() as session:
                cutting = await _for_cloud(cutting, session, Source(session, None))
        await in_thread(_print_events, files, cutting, speed, hide)
    else:
        async with client.session(offline=bool(spool)) as session:
            stream: Source | SpooledSource = Source(session, source, sign)
            if spool:
                from eventcloud.proxies.offline.spooled import open_spooled

                stream = open_spooled(session, spool, source, spool_size)
            with closing(stream), progress("events") as report:
                cutting = await _for_cloud(cutting, session, stream)
                sender = _Sender(stream, cutting, resume, speed, report, hide)
                await sender.run(files)
        say(sender.summary())
    if hider:
        hider.warn_of_unmet()


async def _for_cloud(
    cutting: Cutting, session: Session, source: "Source | SpooledSource"
) -> Cutting:
    if declared := cutting.reading.declared:
        cutting = replace(cutting, convert=await converter_for(session, source, declared))
    return replace(cutting, limits=session.limits)


class _Hider:
    """Encrypts the literals of some properties."""

    def __init__(self, properties: tuple[Term, ...], reader_files: tuple[str, ...]) -> None:
        from eventcloud.proxies.signing.encryption import encrypted
        from eventcloud.proxies.signing.keys import reader_keys

        self._encrypted = partial(encrypted, readers=reader_keys(reader_files))
        self._properties = properties
        self._met: set[Term] = set()

    def checked(self, event: list[Quad]) -> list[Quad]:
        for _, p, o, _ in event:
            if p in self._properties:
                self._met.add(p)
                if not is_literal(o):
                    raise InputError(f"only a literal can be encrypted, and {p} has {excerpt(o)}")
        return event

    def hidden(self, event: list[Quad]) -> list[Quad]:
        return [
            (s, p, self._encrypted(o) if p in self._properties else o, g) for s, p, o, g in event
        ]

    def warn_of_unmet(self) -> None:
        for each in self._properties:
            if each not in self._met:
                say(f"warning: no event has {each}, so --encrypt hid nothing of it")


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


def _print_events(
    paths: tuple[str, ...], cutting: Cutting, speed: float | None, hide: _Hide
) -> None:
    show = _paced(lambda marked: write(nquads(hide(marked[0]))), cutting.time_property, speed)
    files = [EventFile(path, cutting) for path in paths]
    file_events.check_afresh(files)
    for marked in file_events.events_of(files, cutting.time_property):
        show(marked)
    file_events.warn_of_barren_rows(files)


class _Sender:
    """Reads on a worker thread, while the loop sends what has been read."""

    def __init__(
        self,
        source: "Source | SpooledSource",
        cutting: Cutting,
        resume: bool,
        speed: float | None,
        report: Report,
        hide: _Hide,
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
