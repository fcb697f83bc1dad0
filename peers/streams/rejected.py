"""The dead letter that a rejected publication is stored as, in place of its changes.

The history keeps the batch as it was sent, so its signature still holds. Every leader makes the
same letter of it.
"""

from eventcloud.limits import MIB
from eventcloud.peers.streams.batches import LoggedBatch
from eventcloud.rdf.batch import Change
from eventcloud.rdf.writing import nquads
from eventcloud.wire.messages.dead_letters import (
    DEAD_LETTERS,
    Fact,
    letter_of_publication,
    letter_triples,
)

_KEPT_CHARACTERS = 4 * MIB
"""Of an event, which has to fit in one term."""


def with_dead_letters(batch: LoggedBatch, changes: list[Change]) -> list[Change]:
    """The batch's changes, which are in the order of their places."""
    rejected: dict[int, list[Change]] = {
        each.sequence - batch.first: [] for each in batch.rejections
    }
    accepted: list[Change] = []
    for change in changes:
        rejected.get(change.place, accepted).append(change)
    for (place, some), rejection in zip(rejected.items(), batch.rejections, strict=True):
        event = nquads((*triple, each.graph) for each in some for triple in each.added)
        facts: dict[str, Fact] = {
            "source": batch.source,
            "sequence": rejection.sequence,
            "reason": rejection.reason,
            "report": rejection.report,
            "event": event if len(event) <= _KEPT_CHARACTERS else None,
            "removes": int(any(each.removed for each in some)) or None,
        }
        letter = letter_of_publication(batch.source, rejection.sequence)
        triples = letter_triples(letter, facts, batch.time_ms)
        accepted.append(Change(DEAD_LETTERS, 0, triples, [], place))
    return sorted(accepted, key=lambda change: change.place)
