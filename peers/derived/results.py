"""Turns a run of one mailbox's notifications into the events that they are published as."""

from urllib.parse import quote

import trio

from eventcloud.errors import InputError, LimitError
from eventcloud.limits import MIB, Limits
from eventcloud.peers.derived.lineage import continued, path_from
from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import Term, Triple, iri
from eventcloud.sparql.continuous.construct import ConstructTemplate, scope_of
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.origins import Lineage
from eventcloud.wire.messages.subscribing import (
    NotificationBatch,
    StoredNotification,
    StoredSubscription,
    subscription_name,
)

_BATCH_BYTES = MIB // 2
_TRIPLES_PER_TURN = 2000
_NOTES_PER_TURN = 100
_PUNCTUATION_BYTES = 5


class Results:
    """As many as make a batch. They stop short of one that must not be published."""

    def __init__(
        self, subscription: StoredSubscription, template: ConstructTemplate, limits: Limits
    ) -> None:
        self.changes: list[Change] = []
        self.lineages: list[Lineage] = []
        self.through = 0
        self._subscription = subscription
        self._template = template
        self._limits = limits
        self._size_bytes = 0

    async def gather(self, parcel: NotificationBatch) -> None:
        """Raises only for the parcel's first note, so that all before a bad one are published."""
        self.through = parcel.after
        for offset, encoded in enumerate(parcel.notifications, parcel.after + 1):
            try:
                await self._add(offset, decode(encoded, StoredNotification))
            except InputError:
                if self.through == parcel.after:
                    raise
                return
            self.through = offset
            if self._size_bytes > _BATCH_BYTES:
                return
            if offset % _NOTES_PER_TURN == 0:
                await trio.lowlevel.checkpoint()

    async def _add(self, offset: int, note: StoredNotification) -> None:
        if not note.rows:
            return
        mailbox, limit = self._subscription.id, self._limits.publication_bytes
        if ring := path_from(mailbox, note.lineage):
            names = " -> ".join(repr(subscription_name(each)) for each in (*ring, mailbox))
            raise InputError(f"its own results came back to it, in the cycle {names}")
        graph, size_bytes = self._graph(scope_of(mailbox, offset), note), 0
        triples: dict[Triple, None] = {}
        for turn, triple in enumerate(self._template.triples(note.rows, mailbox, offset), 1):
            if triple not in triples:
                triples[triple] = None
                size_bytes += len("".join((*triple, graph)).encode()) + _PUNCTUATION_BYTES
            if size_bytes > limit:
                raise LimitError(f"result {offset} is past the publication_bytes limit of {limit}")
            if turn % _TRIPLES_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
        self.changes.append(Change(graph, 0, list(triples), [], len(self.changes)))
        self.lineages.append(continued(note.lineage, mailbox))
        self._size_bytes += size_bytes + sum(len(each + then) for each, then in note.lineage)

    def _graph(self, scope: str, cause: StoredNotification) -> Term:
        prefix = next(iter(self._subscription.graph_prefixes), "urn:eventcloud:")
        parts = subscription_name(self._subscription.id), scope, cause.source, str(cause.sequence)
        return iri(f"{prefix}derived/{'/'.join(quote(part, safe='') for part in parts)}")
