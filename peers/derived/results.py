"""Turns a subscription's notifications into the events that they are published as.

Each notification becomes one publication: the subscription's CONSTRUCT template, filled in with its
solutions, in a graph of its own. The result depends on nothing but the notification and its offset,
so a new leader makes the same events again.
"""

import trio

from eventcloud.errors import InputError, LimitError
from eventcloud.limits import MIB, Limits
from eventcloud.peers.derived.lineage import continued, path_from
from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import Triple
from eventcloud.sparql.continuous.construct import ConstructTemplate, scope_of
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.derived import derived_graph
from eventcloud.wire.messages.origins import Lineage
from eventcloud.wire.messages.subscribing import (
    NotificationBatch,
    StoredNotification,
    StoredSubscription,
    subscription_name,
)

_BATCH_BYTES = MIB // 2
_TRIPLES_PER_TURN = 2000
_NOTIFICATIONS_PER_TURN = 100
_PUNCTUATION_BYTES = 5


class ResultBatch:
    """The events for consecutive notifications, as many as fit in one `Append`."""

    def __init__(
        self, subscription: StoredSubscription, template: ConstructTemplate, limits: Limits
    ) -> None:
        self.changes: list[Change] = []
        self.lineages: list[Lineage] = []
        self.through = 0
        """The offset of the last notification that it covers."""
        self._subscription = subscription
        self._template = template
        self._limits = limits
        self._size_bytes = 0

    async def gather(self, stored: NotificationBatch) -> None:
        """Takes notifications until it is full, or until one cannot be published.

        That raises only if it is the first, so that all before it are published.
        """
        self.through = stored.after
        for offset, encoded in enumerate(stored.notifications, stored.after + 1):
            try:
                await self._add(offset, decode(encoded, StoredNotification))
            except InputError:
                if self.through == stored.after:
                    raise
                return
            self.through = offset
            if self._size_bytes > _BATCH_BYTES:
                return
            if offset % _NOTIFICATIONS_PER_TURN == 0:
                await trio.lowlevel.checkpoint()

    async def _add(self, offset: int, notification: StoredNotification) -> None:
        if not notification.rows:
            return
        mailbox, limit = self._subscription.id, self._limits.publication_bytes
        if cycle := path_from(mailbox, notification.lineage):
            names = " -> ".join(repr(subscription_name(each)) for each in (*cycle, mailbox))
            raise InputError(f"its own results came back to it, in the cycle {names}")
        graph, size_bytes = (
            derived_graph(self._subscription, scope_of(mailbox, offset), notification),
            0,
        )
        triples: dict[Triple, None] = {}
        for turn, triple in enumerate(
            self._template.triples(notification.rows, mailbox, offset), 1
        ):
            if triple not in triples:
                triples[triple] = None
                size_bytes += len("".join((*triple, graph)).encode()) + _PUNCTUATION_BYTES
            if size_bytes > limit:
                raise LimitError(f"result {offset} is past the publication_bytes limit of {limit}")
            if turn % _TRIPLES_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
        self.changes.append(Change(graph, 0, list(triples), [], len(self.changes)))
        self.lineages.append(continued(notification.lineage, mailbox))
        self._size_bytes += size_bytes + sum(
            len(each + then) for each, then in notification.lineage
        )
