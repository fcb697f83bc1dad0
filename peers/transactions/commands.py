"""The command that commits a transaction."""

from eventcloud.peers.commits.keys import CommitKey
from eventcloud.rdf.terms import Term
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.transactions import Outcome
from eventcloud.wire.security.tokens import Grant


class StagedBatch(Message, frozen=True):
    """One publication of a transaction: an upload's parts, and then `data`."""

    upload: int
    parts: int
    digest: bytes
    """Of the parts, as the leader checked them."""
    data: bytes = b""
    split_graphs: list[Term] = []  # noqa: RUF012
    """Those that other batches change too."""


class CommitTransaction(Request[Outcome], frozen=True):
    """Logs all its publications with their key. If it was logged before, returns that outcome."""

    tag = "CommitTransaction"
    source: str
    key: CommitKey
    batches: list[StagedBatch]
    outcome: Outcome
    grant: Grant | None
