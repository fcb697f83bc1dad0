"""The subscribe, subscriptions and unsubscribe commands."""

import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import islice, repeat
from typing import Any, get_args

import click
import trio
from click.core import ParameterSource

from eventcloud.cli.inputs import read_sparql
from eventcloud.cli.options import SECONDS, TEXT, Parsed, json_option
from eventcloud.cli.output import say, write, write_json
from eventcloud.cli.running import Client, client_command, in_thread, until_signalled
from eventcloud.errors import AccessError, InputError, IntegrityError, MissedError
from eventcloud.options import Options
from eventcloud.proxies import admin, opener
from eventcloud.proxies.follower import follow
from eventcloud.proxies.inbox import Inbox
from eventcloud.proxies.listener import Listener
from eventcloud.proxies.notification import Notification
from eventcloud.proxies.options import SubscriptionOptions, options_of, timing_of
from eventcloud.proxies.session import Session
from eventcloud.rdf.terms import Term
from eventcloud.wire.groups import SILENCE_S
from eventcloud.wire.requests import FindMailbox, Mode

_Reveal = Callable[[Notification], bool]
"""Decrypts its solutions in place, and says whether none was damaged."""

_LAST_LINE_S = 1.0


def _time(text: str) -> str:
    opener.since_ms(text)
    return text


def _trusted(text: str) -> tuple[str, str]:
    source, _, file = text.rpartition("=")
    if not (source and file):
        raise InputError(
            "give a source and the file of its public key, as in station-7=station.pub"
        )
    return source, file


def _revealer(key_file: str) -> _Reveal:
    """What is damaged, or for other readers, stays as it is."""
    from eventcloud.proxies.signing.encryption import decrypted, is_encrypted
    from eventcloud.proxies.signing.keys import reading_key

    key = reading_key(key_file)

    def reveal(notification: Notification) -> bool:
        plain: dict[Term | None, Term] = {}
        is_sound = True
        for term in {t for row in notification.rows for t in row if t and is_encrypted(t)}:
            try:
                with suppress(AccessError):
                    plain[term] = decrypted(term, key)
            except (IntegrityError, InputError) as error:
                where = f"publication {notification.sequence} of source {notification.source!r}"
                say(f"error: {where}: {error}")
                is_sound = False
        notification.rows = [tuple(plain.get(t, t) for t in row) for row in notification.rows]
        return is_sound

    return reveal


@click.command()
@click.argument("query")
@click.option("--name", type=Parsed("name"), help="Make it durable, under this name.")
@click.option(
    "--mode",
    type=click.Choice(get_args(Mode)),
    default="bindings",
    help="event adds the whole event as N-Quads; signal has neither that nor the bindings.",
)
@click.option("--count", type=click.IntRange(min=0), metavar="N", help="End after N lines.")
@click.option("--idle", type=SECONDS, help="End after so long without a notification.")
@click.option(
    "--since",
    type=Parsed("now|start|TIME", _time),
    default="now",
    help="First replay what was published since then, as in 2026-01-31T08:00:00Z.",
)
@click.option(
    "--speed", type=float, metavar="N", help="Replay with the original spacing, N times as fast."
)
@click.option("--max-rate", type=float, metavar="N", help="At most N a second; none is dropped.")
@click.option(
    "--window", metavar="SIZE", help="Run the query over each 10m, say, or each 100events."
)
@click.option("--step", metavar="SIZE", help="Start a window this often.  [default: its size]")
@click.option("--within", metavar="DURATION", help="Join events that lie this close together.")
@click.option("--key", metavar="VAR", help="The variable that --silent and --for go by.")
@click.option("--silent", metavar="DURATION", help="Notify when a key has sent nothing this long.")
@click.option(
    "--for",
    "for_",
    metavar="DURATION",
    help="Notify when the filters have held this long for a key, and when they clear.",
)
@click.option(
    "--time-property",
    type=Parsed("iri"),
    help="Where an event has its time.  [default: when it was published]",
)
@click.option(
    "--lateness", metavar="DURATION", help="How far events may be out of order.  [default: 0]"
)
@click.option(
    "--source-idle",
    metavar="DURATION",
    help="How long a quiet source holds event time back.  [default: 30s]",
)
@click.option("--vocabulary", is_flag=True, help="Follow the shared vocabulary's links.")
@click.option("--context", metavar="FILE", help="The units and terms that the query is written in.")
@click.option("--publish-as", metavar="SOURCE", help="Publish what a CONSTRUCT gives, as events.")
@click.option("--group", is_flag=True, help="Share a named subscription with other workers.")
@click.option(
    "--trust",
    type=Parsed("source=file", _trusted),
    multiple=True,
    help="Demand signatures, and trust this public key for that source. Repeatable.",
)
@click.option("--decrypt", metavar="KEYFILE", help="Decrypt the solutions' literals, as a reader.")
@click.option("--replace", is_flag=True, help="Take the name from a different subscription.")
@click.option(
    "--live",
    is_flag=True,
    help="Follow the query over all that is stored: its result, then what is added and removed.",
)
@click.option("--explain", is_flag=True, help="Only show its fragments and anchor; needs no cloud.")
@client_command
async def subscribe(
    client: Client,
    query: str,
    count: int | None,
    idle: float | None,
    live: bool,
    explain: bool,
    **options: Any,
) -> int:
    """Print a JSON line for each event that matches a query, given as text, as @FILE or as -.

    Says `subscribed …` on stderr once it is active. A named subscription collects while nobody
    listens, and resumes after the last line printed.

    \b
    Examples:
      eventcloud subscribe 'SELECT * { ?o sosa:hasSimpleResult ?v FILTER(?v > 90) }'
      eventcloud subscribe @alerts.rq --name alerts --since start --idle 5
      eventcloud subscribe --live 'SELECT ?room { ?room <urn:state> "occupied" }'
    """
    text = read_sparql(query, "query")
    if live:
        _refuse_beside_live([*options, "explain"])
        await _print_differences(client, text.text, text.name, count, idle)
        return 0
    trust: dict[str, list[str]] = {}
    for source, file in options.pop("trust"):
        trust.setdefault(source, []).append(file)
    options["trust"], key_file = trust or None, options.pop("decrypt")
    reveal = None if key_file is None else _revealer(key_file)
    given: Any = {name: options.pop(name) for name in SubscriptionOptions.__annotations__}
    timing = timing_of(given)  # refuses bad ones before the cloud is looked for
    if explain:
        _explain(text.text, text.name, Options(timing, bool(given["vocabulary"])))
        return 0
    printer = None
    async with client.session() as session, until_signalled():
        listener = Listener(session)
        inbox = await listener.subscribe(
            text.text, query_name=text.name, options=await options_of(session, given), **options
        )
        listener.listen(inbox)
        printer = _Printer(session, listener, inbox, count, reveal)
        say(f"subscribed as {inbox.name}, from offset {inbox.acked + 1}")
        await printer.run(idle)
    return 1 if printer and printer.has_missed else 0


def _refuse_beside_live(options: list[str]) -> None:
    context = click.get_current_context()
    for option in options:
        if context.get_parameter_source(option) is not ParameterSource.DEFAULT:
            raise InputError(
                f"--live cannot be combined with --{option.rstrip('_').replace('_', '-')}"
            )


async def _print_differences(
    client: Client, query: str, name: str, count: int | None, idle_s: float | None
) -> None:
    async with client.session() as session, until_signalled():
        follower = await follow(session, query, name)
        say("subscribed to a live query")
        with suppress(TimeoutError):
            for _ in islice(repeat(None), count):
                await in_thread(write_json, (await follower.next(idle_s)).to_json())


def _explain(query: str, name: str, options: Options) -> None:
    from eventcloud.sparql.explain import explain_subscription
    from eventcloud.sparql.standing import plan_standing

    write(
        "".join(
            f"{line}\n" for line in explain_subscription(plan_standing(query, options, name=name))
        )
    )


class _Printer:
    """Prints, then acknowledges. The session's end sends whatever acknowledgement is still owed."""

    def __init__(
        self,
        session: Session,
        listener: Listener,
        inbox: Inbox,
        count: int | None,
        reveal: _Reveal | None,
    ) -> None:
        self._reveal = reveal
        self.has_missed = False
        self._session = session
        self._listener = listener
        self._inbox = inbox
        self._remaining = float("inf") if count is None else count
        self._printing = threading.Lock()
        self._printed_at = trio.current_time()

    async def run(self, idle_s: float | None) -> None:
        try:
            while self._remaining > 0:
                try:
                    await self._listener.wait(self._inbox, self._listener.deadline(idle_s))
                except TimeoutError:
                    if not await self._is_more_on_its_way():
                        return
                else:
                    await in_thread(self._print_what_is_due)
                    self._printed_at = trio.current_time()
        finally:
            self._remaining = 0
            with trio.CancelScope(shield=True):
                await in_thread(self._printing.acquire, True, _LAST_LINE_S)

    async def _is_more_on_its_way(self) -> bool:
        """A slow replay, a failover, --speed and --max-rate are silent too, but not idle."""
        state = await self._session.call(FindMailbox(self._inbox.name))
        if state is None or state.subscription.id != self._inbox.id:
            return True  # the news that it has ended
        timing = state.subscription.options.timing
        if timing and state.timeline and state.timeline.owes_more(timing):
            return True
        if state.subscription.options.group and state.replay_since_ms is None:
            # What others hold would have come our way by then, had they died.
            return bool(state.waiting) and trio.current_time() - self._printed_at < 1.5 * SILENCE_S
        return state.last > self._inbox.taken or state.replay_since_ms is not None

    def _print_what_is_due(self) -> None:
        with self._printing:
            while self._remaining > 0:
                try:
                    if not (notification := self._listener.take(self._inbox)):
                        return
                    if self._reveal and not self._reveal(notification):
                        self.has_missed = True
                    write_json(notification.to_json())
                    self._remaining -= 1
                except (MissedError, IntegrityError) as error:
                    say(f"error: {error}")
                    self.has_missed = True
                self._listener.ack_soon(self._inbox, self._inbox.taken)


@click.command()
@json_option
@client_command
async def subscriptions(client: Client, as_json: bool) -> None:
    """List the subscriptions. The lag is how many notifications are not yet acknowledged.

    \b
    Example:
      eventcloud subscriptions --json | jq '.[] | select(.lag > 1000) | .name'
    """
    async with client.session() as session:
        found = await admin.subscriptions(session)
    if as_json:
        write_json(found, indent=2)
        return
    from eventcloud.cli.tables import write_table

    columns = ["name", "state", "mode", "offset", "lag", "late"]
    rows = ([*map(each.get, columns), " ".join(each["query"].split())] for each in found)
    write_table([*columns, "query"], rows)
    for each in found:
        if each["error"]:
            say(f"subscription {each['name']!r} has ended: {each['error']}")


@click.command()
@click.argument("name", type=TEXT)
@client_command
async def unsubscribe(client: Client, name: str) -> None:
    """Remove a subscription, with the notifications that it still holds.

    \b
    Example:
      eventcloud unsubscribe alerts
    """
    async with client.session() as session:
        await opener.unsubscribe(session, name)
    say(f"unsubscribed {name}")
