"""Builds the Merkle proofs by which a subscriber verifies that an event is from a signed batch.

A batch's tree is built only once such a subscriber has a match in it. Peers check no signature:
they know no keys, and a subscriber would not take their word.
"""

from msgspec.structs import replace

from eventcloud.peers.matching.plans import PlannedSubscription
from eventcloud.peers.streams.batches import LoggedBatch
from eventcloud.peers.streams.slices import PublishedChange
from eventcloud.rdf.batch import EVERYTHING, Batch
from eventcloud.rdf.pacing import Pausable
from eventcloud.rdf.terms import Term
from eventcloud.sparql.steps import Evaluation, Pause
from eventcloud.wire.messages.subscribing import Evidence
from eventcloud.wire.security.merkle import Tree, leaf_of


class ProofBuilder:
    """Makes proofs for the batches of one portion of a slice."""

    def __init__(self) -> None:
        self._trees: dict[LoggedBatch, tuple[Tree, dict[tuple[int, Term], int]]] = {}
        """Each with the index of each change in it, by sequence and graph."""

    def evidence(
        self, planned: PlannedSubscription, published: PublishedChange
    ) -> Evaluation[Evidence | None]:
        """The proof for one change, or None if its batch was not signed."""
        batch, sequence, change = published.batch, published.sequence, published.change
        if not batch.seal:
            return None
        if batch not in self._trees:
            for _ in self._growing(planned, batch):
                yield Pause()
        tree, indexes = self._trees[batch]
        if any(each.sequence == sequence for each in batch.rejections):  # nobody signed its letter
            return None
        index = indexes[sequence, change.graph]
        signed = replace(change, removed=[EVERYTHING]) if published.replaces else change
        leaf = leaf_of(sequence, signed)
        return Evidence(batch.seal, leaf, index, tree.path(index), change.version > 1)

    def _growing(self, planned: PlannedSubscription, batch: LoggedBatch) -> Pausable[None]:
        opened = yield from Batch.opening(batch.packed)
        planned.earn(0, len(opened.triples) // 3)  # it pays for the whole batch, not its event
        changes = yield from opened.unpacking(by_place=True)
        tree = yield from Tree.growing(batch.first, changes)
        indexes = {(batch.first + c.place, c.graph): index for index, c in enumerate(changes)}
        self._trees[batch] = tree, indexes
