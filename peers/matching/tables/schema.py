"""The table that holds the subscription fragments which cross a zone."""

from eventcloud.geometry.boxes import Cut, box_of, pattern_box
from eventcloud.peers.matching.commands import Fragments, Install, Uninstall
from eventcloud.peers.matching.tables import fragments
from eventcloud.peers.storage.schema import Custom, Rows, TableSpec
from eventcloud.peers.storage.sql import load
from eventcloud.peers.storage.tables import Tables


def _load_fragments(tables: Tables, rows: Rows) -> None:
    fragments.install(tables, Install([load(record, Fragments) for _, record in rows]))


def _split_fragments(tables: Tables, cut: Cut) -> None:
    box = box_of((*tables.state.cuts, cut))
    elsewhere = [
        each.subscription.id
        for each in fragments.installed(tables)
        if not any(pattern_box(pattern).overlaps(box) for pattern, _ in each.patterns)
    ]
    fragments.uninstall(tables, Uninstall(elsewhere))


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
