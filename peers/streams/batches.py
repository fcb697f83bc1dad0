"""A stream's batches, as the tables hand them to the leader's services."""

from typing import NamedTuple

from msgspec import Struct

from eventcloud.wire.messages.dead_letters import Rejection
from eventcloud.wire.messages.origins import Lineage, Origin


class LoggedBatch(Struct, frozen=True, eq=False):
    """A whole batch of the history."""

    source: str
    first: int
    last: int
    time_ms: int
    packed: bytes
    seal: bytes = b""
    origins: list[Origin] = []
    """One for each publication if the batch was forwarded, and otherwise none."""
    lineages: list[Lineage] = []
    """One for each publication if the batch was derived, and otherwise none."""
    split_graphs: frozenset[str] = frozenset()
    """Those that its transaction changes in other batches too, so that this is only a step."""
    rejections: list[Rejection] = []


class Span(NamedTuple):
    """A source's publications from `first` to `last`, with which a batch ends."""

    source: str
    first: int
    last: int
    size_bytes: int
    batch: LoggedBatch | None = None
    """If it is at hand, which saves reading the history."""
