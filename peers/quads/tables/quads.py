"""Writing a zone's quads.

Every addition and removal carries its graph's version, and the highest version decides whether a
quad is present. So changes may arrive twice, or in any order, and a write reads nothing.
"""

from eventcloud.peers.quads.commands import Compact, Index
from eventcloud.peers.quads.tables import floors
from eventcloud.peers.quads.tables.recent import StoredBatch, dates_of
from eventcloud.peers.quads.tables.store import store_of
from eventcloud.peers.quads.tables.views import open_views
from eventcloud.peers.storage.disk_space import already_acknowledged
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.batch import Batch, numbers_of, pack
from eventcloud.rdf.terms import Term


@command(Index, inline=True, disk=already_acknowledged)
def index(tables: Tables, command: Index) -> None:
    tables.state.note_commit_time(command.key.time)
    packed = _above_floors(tables, command.batch) if floors.any_raised(tables) else command.batch
    store(tables, StoredBatch.of(packed), dates_of(numbers_of(packed), command.key))


def _above_floors(tables: Tables, packed: bytes) -> bytes:
    """Leaves out late repeats of what was compacted, which could bring deleted quads back."""
    batch = Batch(packed)
    graphs = [batch.terms[graph] for graph in batch.graphs]
    known = floors.of(tables, graphs)
    if all(n > known.get(graph, -1) for graph, n in zip(graphs, batch.numbers, strict=True)):
        return packed
    return pack([each for each in batch.changes() if each.version > known.get(each.graph, -1)])


def store(tables: Tables, payload: StoredBatch, dates: bytes) -> None:
    quads = store_of(tables)
    quads.add(payload, dates)
    tables.state.quads = quads.estimated_quads


@command(Compact)
def compact(tables: Tables, command: Compact) -> None:
    tables.refuse_if_pinned()
    tables.state.compacted_time = max(tables.state.compacted_time, command.time)
    raise_floors(tables, command.floors)


def raise_floors(tables: Tables, new: dict[Term, int]) -> None:
    """Reads ignore what that makes needless at once, and `upkeep` drops it later."""
    for view in open_views(tables):
        view.note_floors(list(new))
    floors.raise_to(tables, new)
    quads = store_of(tables)
    quads.may_have_garbage = quads.recent_may_have_garbage = True


def highest_versions(tables: Tables) -> dict[Term, int]:
    """For each graph, the highest version that the zone has seen."""
    highest = floors.everything(tables)
    for segment in store_of(tables).reading().segments():
        names = segment.terms.text_array(segment.graphs)
        for graph, stamp in zip(names, segment.stamps_by_change.tolist(), strict=True):
            highest[graph] = max(highest.get(graph, 0), stamp >> 1)
    return highest
