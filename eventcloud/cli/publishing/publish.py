"""The publish command."""

import re
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from eventcloud.cli.inputs import (
    event_graph_option,
    files_argument,
    reading_options,
    split_on_option,
)
from eventcloud.cli.lifting import lifting_options, on_demand
from eventcloud.cli.options import Parsed, term
from eventcloud.cli.output import counted, say, write
from eventcloud.cli.progress import progress
from eventcloud.cli.running import Client, client_command, in_thread, until_signalled
from eventcloud.errors import InputError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publish import converter_for, new_source
from eventcloud.proxies.publishing.files import sender
from eventcloud.proxies.publishing.files.encrypting import Encryptor
from eventcloud.proxies.publishing.files.options import FileOptions
from eventcloud.proxies.publishing.source import Source
from eventcloud.rdf.terms import Term
from eventcloud.rdf.writing import nquads
from eventcloud.sizes import parse_size
from eventcloud.waiting import background_tasks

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
@click.option("--replace", is_flag=True, help="Each event's graph loses whatever else it held.")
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
    spool: Path | None,
    spool_size: int | None,
    sign: str | None,
    encrypt: tuple[Term, ...],
    reader: tuple[str, ...],
    dry_run: bool,
    **given: Any,
) -> None:
    """Publish RDF files, tables or JSON as events, and return once all are stored and matched.

    Each named graph is an event, in file order. A file's triples are one event, unless they are
    split. Every file is checked before anything is sent. N-Quads, rows and JSON on stdin, given as
    -, are published while they arrive. With --spool it also succeeds if the cloud is unreachable,
    once all are on the local disk; `eventcloud spool drain` or the next publish sends them.

    \b
    Examples:
      eventcloud publish readings.ttl --split-on sosa:Observation
      eventcloud publish big.nq --source import --resume
      tail -n +1 -f events.nq | eventcloud publish - --source station-7 --resume
      eventcloud publish readings.csv --template reading.ttl --dry-run
      eventcloud publish uplinks.jsonl --template parking --each readings
      eventcloud publish *.nq --time-property sosa:resultTime --speed 60
    """
    if spool_size is not None and not spool:
        raise click.UsageError("--spool-size needs --spool.")
    if given["resume"] and source is None and not spool:
        raise click.UsageError("--resume needs --source, since the source remembers what it sent.")
    if given["resume"] and dry_run:
        raise click.UsageError("--dry-run does not ask the cloud, and so cannot --resume.")
    if sign is not None and (spool or source is None):
        raise click.UsageError("--sign needs --source, and cannot be combined with --spool.")
    if bool(encrypt) != bool(reader):
        raise click.UsageError("--encrypt and --reader need each other.")
    encryptor = Encryptor(encrypt, reader) if encrypt else None
    try:
        options = FileOptions(encryptor=encryptor, **given)
    except InputError as error:  # it names the options as Python does
        cause = re.sub(r"`(\w+)`", lambda name: f"--{name[1].replace('_', '-')}", str(error))
        raise click.UsageError(f"{cause}.") from None
    if dry_run:
        if options.file_reader.declared:  # only the cloud knows the common context
            async with client.session() as session:
                options = await _for_cloud(options, session, Source(session, None))
        async with background_tasks() as tasks:
            options = replace(
                options, file_reader=await on_demand(client, given["file_reader"], tasks)
            )
            await in_thread(sender.dry_run, files, options, lambda event: write(nquads(event)), say)
        return
    async with client.session(offline=bool(spool)) as session:
        queue = new_source(session, source, spool, spool_size, sign)
        with closing(queue), progress("events") as report:
            sending = sender.FileSender(
                queue, await _for_cloud(options, session, queue), say, report
            )
            events, quads, skipped = await sending.run(
                files, finish=True, interruptible=until_signalled()
            )
    done = f"{counted(events, 'event')} ({counted(quads, 'quad')})"
    if options.resume and (skipped or not sending.is_live):
        amount = counted(skipped, "quad") if sending.is_live else f"{skipped:,}"
        done += f"; skipped {amount} already sent"
    if backlog := queue.sequence - queue.durable:
        say(f"spooled {done}; the cloud is unreachable, and the spool holds {backlog:,}")
    else:
        say(f"published {done}")


async def _for_cloud(
    options: FileOptions, session: Session, source: "Source | SpooledSource"
) -> FileOptions:
    """The options, with what only the cloud can tell: its limits, contexts and templates."""
    declared = options.file_reader.declared
    convert = await converter_for(session, source, declared) if declared else None
    file_reader = await options.file_reader.in_cloud(session)
    return replace(options, file_reader=file_reader, convert=convert, limits=session.limits)
