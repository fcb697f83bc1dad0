"""The check that a zone's leader stores and notifies events: it is sent a probe event.

The probe's source, graph, quad and mailbox are all chosen to lie in that zone, so its leader alone
carries it the whole way. It removes a quad that was never there, so no query can see it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

from eventcloud.errors import ProtocolError
from eventcloud.geometry.boxes import Box
from eventcloud.geometry.points import coordinate, name_point
from eventcloud.peers.access.internal import GRAPH_PREFIX, NAME_PREFIX
from eventcloud.peers.control.audits.digests import Comparisons
from eventcloud.peers.control.audits.policy import FailedCheck, silence
from eventcloud.peers.control.audits.probe_client import DroppedError, ProbeClient, open_client
from eventcloud.peers.matching.commands import Uninstall
from eventcloud.peers.overlay.links import PeerLinks
from eventcloud.peers.storage.digests import TableRange
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.zones.replica import Replica
from eventcloud.rdf.batch import Change, pack
from eventcloud.rdf.terms import Quad
from eventcloud.wire.codec import Request, decode
from eventcloud.wire.messages import subscribing
from eventcloud.wire.messages.append import Append, Keyed
from eventcloud.wire.messages.cloud import PeerId, PeerInfo, RedirectError
from eventcloud.wire.messages.publishing import AwaitProgress
from eventcloud.wire.messages.subscribing import MailboxState, StoredNotification
from eventcloud.wire.transport.network import Environment

_MOST_TRIES = 10_000
_COMMITS_OF_AN_EVENT = 4


class ProbeNames(NamedTuple):
    """The names that a probe uses, all of whose points lie in one zone."""

    source: str
    mailbox: str
    quad: Quad


@lru_cache(maxsize=256)
def names_within(box: Box, auditor: PeerId) -> ProbeNames | None:
    """Names for a probe in the box, or None if it is too small to hit.

    They are the same each time, since a graph's name is kept for ever.
    """

    def first(prefix: str, suffix: str, fits: Callable[[str], bool]) -> str:
        return next(filter(fits, (f"{prefix}{n}{suffix}" for n in range(_MOST_TRIES))))

    def is_inside(name: str) -> bool:
        return box.contains(name_point(name))

    def term_on(axis: int) -> str:
        return first(GRAPH_PREFIX, ">", lambda t: box.low[axis] <= coordinate(t) < box.high[axis])

    with suppress(StopIteration):
        source = first(NAME_PREFIX, "", is_inside)
        # A graph has one source only, or its matching could wait for another zone's stream.
        graph = first(f"{GRAPH_PREFIX}{source.removeprefix(NAME_PREFIX)}:", ">", is_inside)
        mailbox = first(f"{NAME_PREFIX}{auditor} ", "", is_inside)
        return ProbeNames(source, mailbox, (term_on(0), term_on(1), term_on(2), graph))
    return None


@dataclass
class ProbeEvent:
    """One probe event, from subscribing to it until its notification arrives."""

    names: ProbeNames
    replica: Replica
    environment: Environment
    _uninstalled: set[str] = field(default_factory=set, init=False)

    def applied(self, command: Request[Any]) -> None:
        """Told of each command that the auditor's own replica applies."""
        if isinstance(command, Uninstall):
            self._uninstalled.update(command.subscriptions)

    async def send(
        self, leader: PeerInfo, links: PeerLinks, comparisons: Comparisons, patience: int
    ) -> FailedCheck | None:
        """Runs the probe through the leader, and returns how it failed, if it did."""
        name, (s, p, o, graph) = self.names.mailbox, self.names.quad
        async with open_client(links, leader, patience) as client:
            query = f"SELECT * {{ GRAPH {graph} {{ {s} {p} {o} }} }}"
            mailbox = await client.call(subscribing.Subscribe(name, query, "changes", replace=True))
            if failure := await self._follow(client, mailbox):
                await comparisons.compare([TableRange("mailboxes", (mailbox.subscription.id,), 1)])
                if not await self._was_left_alone(mailbox):
                    raise RedirectError
            await client.call(subscribing.Unsubscribe(name, mailbox.subscription.id))
            return failure

    async def _follow(self, client: ProbeClient, mailbox: MailboxState) -> FailedCheck | None:
        """Publishes the event, waits until the leader calls it done, and reads the notification."""
        source, mailbox_id = self.names.source, mailbox.subscription.id

        async def write() -> None:
            for _ in range(_COMMITS_OF_AN_EVENT):
                await client.call(subscribing.Acknowledge({mailbox_id: 0}))

        sequence = await self._publish(client)
        try:
            done = partial(client.call, AwaitProgress(source, sequence))
            await client.unless_dropped(done, write)
        except DroppedError:
            return silence("forwarding", "it did not pass on a probe event")
        read = partial(client.call, subscribing.FindMailbox(self.names.mailbox))
        if (now := await read()) and now.last > mailbox.last:
            credit = subscribing.Credit(self.environment.new_id(), {mailbox_id: mailbox.last})
            await client.call(credit)
            try:
                batches = (await client.unless_dropped(client.pushed, read)).batches
            except DroppedError:
                return silence("notifications", "it withheld a probe's notification")
            with suppress(ProtocolError):
                sent = [decode(n, StoredNotification) for b in batches for n in b.notifications]
                if any((each.source, each.sequence) == (source, sequence) for each in sent):
                    return None
                if 0 < len(sent) < now.last - mailbox.last:  # someone may have buried it in others
                    raise RedirectError
        return FailedCheck("notifications", f"it finished probe event {sequence}, yet told nobody")

    async def _publish(self, client: ProbeClient) -> int:
        source, (s, p, o, graph) = self.names.source, self.names.quad
        data = pack([Change(graph, 0, [], [(s, p, o)])])
        key = self.environment.random.randbytes(16)
        return (await client.call(Append(source, Keyed(key, key, key), data))).sequence

    async def _was_left_alone(self, mailbox: MailboxState) -> bool:
        """Whether nobody ended or acknowledged the subscription, which would frame the leader."""
        ids = [mailbox.subscription.id]
        found = await self.replica.file.read(partial(mailboxes.states_of, ids=ids))
        is_intact = any(mailboxes.is_live(s) and s.trimmed <= mailbox.last for s in found.values())
        return is_intact and self._uninstalled.isdisjoint(ids)
