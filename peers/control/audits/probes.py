"""Publishes a probe event through a zone's owner, and sees whether it is notified.

The probe's source, graph, quad and mailbox are all chosen to lie in that zone, so its owner alone
carries it the whole way. It removes a quad that was never there, so no query can see it.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

from eventcloud.errors import ProtocolError
from eventcloud.geometry.boxes import Box
from eventcloud.geometry.points import coordinate, name_point
from eventcloud.peers.control.audits.digests import Comparisons
from eventcloud.peers.control.audits.policy import Lapse
from eventcloud.peers.control.audits.probe_client import (
    DroppedError,
    Visit,
    unless_dropped,
    visiting,
)
from eventcloud.peers.matching.commands import Uninstall
from eventcloud.peers.overlay.links import PeerLinks
from eventcloud.peers.storage.digests import TableRange
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.zones.replica import Replica
from eventcloud.rdf.batch import Change, pack
from eventcloud.rdf.terms import Quad
from eventcloud.wire.codec import Request, decode
from eventcloud.wire.messages.append import Append, Keyed
from eventcloud.wire.messages.cloud import PeerId, PeerInfo, RedirectError
from eventcloud.wire.messages.probes import PROBE_NAME, PROBE_TERM
from eventcloud.wire.messages.publishing import AwaitProgress
from eventcloud.wire.messages.subscribing import (
    Acknowledge,
    Credit,
    FindMailbox,
    MailboxState,
    StoredNotification,
    Subscribe,
    Unsubscribe,
)
from eventcloud.wire.transport.network import Environment

_MOST_TRIES = 10_000
_COMMITS_OF_AN_EVENT = 4


class Names(NamedTuple):
    source: str
    mailbox: str
    quad: Quad


@lru_cache(maxsize=256)
def names_within(box: Box, examiner: PeerId) -> Names | None:
    """None if the box is too small a target. The same each time, since a graph's name is kept."""

    def first(prefix: str, suffix: str, fits: Callable[[str], bool]) -> str:
        return next(filter(fits, (f"{prefix}{n}{suffix}" for n in range(_MOST_TRIES))))

    def is_inside(name: str) -> bool:
        return box.contains(name_point(name))

    def term_on(axis: int) -> str:
        return first(PROBE_TERM, ">", lambda t: box.low[axis] <= coordinate(t) < box.high[axis])

    with suppress(StopIteration):
        source = first(PROBE_NAME, "", is_inside)
        # A graph has one source only, or its matching could wait for another zone's stream.
        graph = first(f"{PROBE_TERM}{source.removeprefix(PROBE_NAME)}:", ">", is_inside)
        mailbox = first(f"{PROBE_NAME}{examiner} ", "", is_inside)
        return Names(source, mailbox, (term_on(0), term_on(1), term_on(2), graph))
    return None


class Probe:
    def __init__(
        self, names: Names, replica: Replica, environment: Environment, patience: int
    ) -> None:
        self._names = names
        self._replica = replica
        self._environment = environment
        self._patience = patience
        self._uninstalled: set[str] = set()

    def applied(self, command: Request[Any]) -> None:
        """Told of what the examiner's replica applies."""
        if isinstance(command, Uninstall):
            self._uninstalled.update(command.subscriptions)

    async def send(
        self, leader: PeerInfo, links: PeerLinks, comparisons: Comparisons
    ) -> Lapse | None:
        name, (s, p, o, graph) = self._names.mailbox, self._names.quad
        async with visiting(links, leader) as visit:
            query = f"SELECT * {{ GRAPH {graph} {{ {s} {p} {o} }} }}"
            mailbox = await visit.call(Subscribe(name, query, "changes", replace=True))
            if lapse := await self._follow(visit, mailbox):
                await comparisons.compare([TableRange("mailboxes", (mailbox.subscription.id,), 1)])
                if not await self._was_left_alone(mailbox):
                    raise RedirectError
            await visit.call(Unsubscribe(name, mailbox.subscription.id))
            return lapse

    async def _follow(self, visit: Visit, mailbox: MailboxState) -> Lapse | None:
        source, mailbox_id = self._names.source, mailbox.subscription.id

        async def write() -> None:
            for _ in range(_COMMITS_OF_AN_EVENT):
                await visit.call(Acknowledge({mailbox_id: 0}))

        sequence = await self._post(visit)
        try:
            done = partial(visit.call, AwaitProgress(source, sequence))
            await unless_dropped(done, write, self._patience)
        except DroppedError:
            return Lapse("forwarding", "it did not pass on a probe event", is_silence=True)
        read = partial(visit.call, FindMailbox(self._names.mailbox))
        if (now := await read()) and now.last > mailbox.last:
            await visit.call(Credit(self._environment.new_id(), {mailbox_id: mailbox.last}))
            try:
                parcels = (await unless_dropped(visit.mail, read, self._patience)).batches
            except DroppedError:
                return Lapse("notifications", "it withheld a probe's notification", is_silence=True)
            with suppress(ProtocolError):
                notes = [
                    decode(note, StoredNotification)
                    for parcel in parcels
                    for note in parcel.notifications
                ]
                if any((note.source, note.sequence) == (source, sequence) for note in notes):
                    return None
                if 0 < len(notes) < now.last - mailbox.last:  # someone may have buried it in others
                    raise RedirectError
        return Lapse("notifications", f"it called probe event {sequence} done, yet notified nobody")

    async def _post(self, visit: Visit) -> int:
        source, (s, p, o, graph) = self._names.source, self._names.quad
        data, key = (
            pack([Change(graph, 0, [], [(s, p, o)])]),
            self._environment.random.randbytes(16),
        )
        return (await visit.call(Append(source, Keyed(key, key, key), data))).sequence

    async def _was_left_alone(self, mailbox: MailboxState) -> bool:
        """A cheat could frame the owner by ending the subscription, or acknowledging its mail."""
        ids = [mailbox.subscription.id]
        found = await self._replica.file.read(partial(mailboxes.states_of, ids=ids))
        is_intact = any(mailboxes.is_live(s) and s.trimmed <= mailbox.last for s in found.values())
        return is_intact and self._uninstalled.isdisjoint(ids)
