"""The table in which a zone collects its frozen sibling's records, until it absorbs them."""

from eventcloud.peers.storage.schema import Custom, TableSpec

STAGED = TableSpec(
    "staged",
    """
        CREATE TABLE staged (page INTEGER PRIMARY KEY, kind TEXT, records BLOB);
    """,
    key="page",
    placement=Custom(lambda tables, _: tables.db.execute("DELETE FROM staged")),
    checksummed="records",
    not_exported="a new epoch empties it, and a zone enters one when it freezes",
)
