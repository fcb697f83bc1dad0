"""The request that copies records out of a zone."""

from typing import Any

from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.records import RecordKind


class ZoneRecords(Message, frozen=True):
    """A page of records, with the key to go on from, or None if it is the last."""

    records: bytes
    key: list[Any] | None


class Export(Request[ZoneRecords], frozen=True):
    """Reads the page of a table's records after `key`."""

    tag = "Export"
    kind: RecordKind
    key: list[Any] | None = None
    time: int | None = None
    """For a backup: leaves out what belongs to the commits after this time."""
