"""Builds the Merkle proofs by which a subscriber verifies that an event is from a signed batch.

A batch's tree is built only once such a subscriber has a match in it. Peers check no signature:
they know no keys, and a subscriber would not take their word.
"""

from bisect import bisect_left

from eventcloud.peers.matching.plans import PlannedSubscription
from eventcloud.peers.streams.tables.streams import LoggedBatch
from eventcloud.rdf.batch import Batch, Change
from eventcloud.rdf.pacing import TURN_ITEMS, Pausable
from eventcloud.rdf.terms import Term
from eventcloud.sparql.steps import Evaluation, Pause
from eventcloud.wire.messages.subscribing import Evidence
from eventcloud.wire.security.merkle import Tree, leaf_of


class ProofBuilder:
    """Makes proofs for the batches of one stream slice."""

    def __init__(self, batches: list[LoggedBatch]) -> None:
        self._batches = batches
        self._leaves: dict[tuple[int, Term], tuple[bytes, Tree, int]] = {}
        """By sequence and graph: the batch's seal, its tree, and the index in that."""

    def evidence(
        self, planned: PlannedSubscription, sequence: int, change: Change
    ) -> Evaluation[Evidence | None]:
        """The proof for one change, or None if its batch was not signed."""
        if (sequence, change.graph) not in self._leaves:
            batch = self._batches[bisect_left(self._batches, sequence, key=lambda b: b.last)]
            if not (seal := batch.seal):
                return None
            for _ in self._growing(planned, batch, seal):
                yield Pause()
        seal, tree, index = self._leaves[sequence, change.graph]
        return Evidence(
            seal, leaf_of(sequence, change), index, tree.path(index), change.version > 1
        )

    def _growing(
        self, planned: PlannedSubscription, batch: LoggedBatch, seal: bytes
    ) -> Pausable[None]:
        opened = yield from Batch.opening(batch.packed)
        planned.earn(0, len(opened.triples) // 3)  # it pays for the whole batch, not its event
        changes = yield from opened.unpacking(by_place=True)
        tree = yield from Tree.growing(batch.first, changes)
        for index, change in enumerate(changes):
            self._leaves[batch.first + change.place, change.graph] = seal, tree, index
            if (index + 1) % TURN_ITEMS == 0:
                yield
