"""The table that holds each key's newest result, for subscriptions with `latest`."""

from functools import partial

from eventcloud.peers.storage.schema import TableSpec, WithMailbox
from eventcloud.peers.subscriptions.tables import mailboxes

NEWEST = TableSpec(
    "newest",
    """
        -- `number` is an offset that the mailbox reached with the result, or 0 if there is none.
        -- `doubts` counts what has arrived for the key since its result was withdrawn.
        CREATE TABLE newest (
            mailbox TEXT, key TEXT, time_ms INT, number INT, doubts INT, encoded BLOB,
            UNIQUE (mailbox, key)
        );
        CREATE INDEX newest_by_number ON newest (mailbox, number);
        CREATE INDEX newest_in_doubt ON newest (mailbox, doubts) WHERE doubts > 0;
    """,
    key="mailbox, key",
    placement=WithMailbox(),
    checksummed="encoded",
    load=partial(mailboxes.load_rows, "newest"),
)
