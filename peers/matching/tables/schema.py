"""The tables that hold the subscription fragments which cross a zone."""

from eventcloud.geometry.boxes import Cut, box_of, pattern_box
from eventcloud.peers.matching.commands import (
    DropShared,
    Fragments,
    Install,
    Installed,
    SharedFragment,
    Uninstall,
)
from eventcloud.peers.matching.sharing import held_in
from eventcloud.peers.matching.tables import fragments, shared
from eventcloud.peers.storage.schema import Custom, Rows, TableSpec
from eventcloud.peers.storage.sql import load
from eventcloud.peers.storage.tables import Tables


def _load_fragments(tables: Tables, rows: Rows) -> None:
    fragments.install(tables, Install([load(record, Fragments) for _, record in rows]))


def _split_fragments(tables: Tables, cut: Cut) -> None:
    box = box_of((*tables.state.cuts, cut))
    gone, kept = [], Installed()
    for each in fragments.installed(tables):
        if isinstance(held := held_in(box, each), list):
            gone.append(each.subscription.id)
            kept += [(one, each.subscription.id) for one in held]
    fragments.uninstall(tables, Uninstall(gone))
    shared.merge(tables, list(dict(kept).items()))


def _load_shared(tables: Tables, rows: Rows) -> None:
    shared.merge(tables, [(load(record, SharedFragment), installer) for record, installer in rows])


def _split_shared(tables: Tables, cut: Cut) -> None:
    box, held = box_of((*tables.state.cuts, cut)), shared.installed(tables).items()
    elsewhere = [(each, name) for each, name in held if not pattern_box(each.pattern).overlaps(box)]
    shared.drop(tables, DropShared(elsewhere))


FRAGMENTS = TableSpec(
    "fragments",
    """
        CREATE TABLE fragments (subscription TEXT UNIQUE, record BLOB);
    """,
    key="subscription",
    placement=Custom(_split_fragments),
    checksummed="record",
    load=_load_fragments,
)
SHARED_FRAGMENTS = TableSpec(
    "shared_fragments",
    """
        CREATE TABLE shared_fragments (record BLOB UNIQUE, installer TEXT);
    """,
    key="record",
    placement=Custom(_split_shared),
    checksummed="record",
    load=_load_shared,
)
