"""The request that copies records out of a zone."""

from typing import Any

from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.records import RecordKind
from eventcloud.wire.transport.connection import Target


class ZoneRecords(Message, frozen=True):
    """A page of records, with the key to go on from, or None if it is the last."""

    records: bytes
    key: list[Any] | None


class Export(Request[ZoneRecords], frozen=True):
    """Reads the page of a table's records after `key`, which the zone `key_origin` gave out."""

    tag = "Export"
    kind: RecordKind
    key: list[Any] | None = None
    key_origin: Target | None = None
