"""The publish command."""

from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from eventcloud.cli.inputs import (
    Reading,
    event_graph_option,
    files_argument,
    reading_options,
    split_on_option,
)
from eventcloud.cli.options import Parsed, term
from eventcloud.cli.output import say
from eventcloud.cli.progress import progress
from eventcloud.cli.publishing.table_options import lifting_options
from eventcloud.cli.running import Client, client_command, in_thread
from eventcloud.cli.sizes import parse_size
from eventcloud.errors import InputError
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publish import converter_for
from eventcloud.proxies.publishing.files.encrypting import Hider
from eventcloud.proxies.publishing.files.event_file import Cutting
from eventcloud.proxies.publishing.files.resume import REMEMBERED_FILES
from eventcloud.proxies.publishing.files.sender import Hide, Sender, print_events
from eventcloud.proxies.publishing.source import Source
from eventcloud.rdf.tables.lifting import Lifting
from eventcloud.rdf.terms import Term

if TYPE_CHECKING:
    from eventcloud.proxies.offline.spooled import SpooledSource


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
    hide: Hide = list
    if hider := Hider(encrypt, reader) if encrypt else None:
        cutting, hide = replace(cutting, convert=hider.checked, encrypted=encrypt), hider.hidden
    if dry_run:
        if reading.declared:  # only the cloud knows the common context
            async with client.session() as session:
                cutting = await _for_cloud(cutting, session, Source(session, None))
        await in_thread(print_events, files, cutting, speed, hide)
    else:
        async with client.session(offline=bool(spool)) as session:
            stream: Source | SpooledSource = Source(session, source, sign)
            if spool:
                from eventcloud.proxies.offline.spooled import open_spooled

                stream = open_spooled(session, spool, source, spool_size)
            with closing(stream), progress("events") as report:
                cutting = await _for_cloud(cutting, session, stream)
                sender = Sender(stream, cutting, resume, speed, report, hide)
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
