"""Checks a batch before it is logged."""

from itertools import pairwise

from eventcloud.errors import InputError
from eventcloud.limits import Limits
from eventcloud.peers.access.internal import is_internal, may_be_internal, refuse_internal_graphs
from eventcloud.rdf.batch import Batch
from eventcloud.rdf.pacing import Pausable
from eventcloud.wire.messages.append import Append
from eventcloud.wire.messages.parts import check_packed_size


def checking(append: Append, packed: bytes, limits: Limits) -> Pausable[None]:
    """Refuses a malformed batch. Once logged, it would stall the stream under every leader."""
    check_packed_size(len(packed), limits)
    try:
        batch = yield from Batch.opening(packed)
    except ValueError as error:
        raise InputError(f"a batch is malformed: {error}") from None
    yield from batch.checking()
    places = [0, *batch.numbers, append.count - 1]
    graphs = set(zip(batch.numbers, batch.graphs, strict=True))
    if any(a > b for a, b in pairwise(places)) or len(graphs) < len(batch.graphs):
        raise InputError("a batch's publications are out of order")
    if may_be_internal(packed) and not is_internal(append.source):
        refuse_internal_graphs(batch)
