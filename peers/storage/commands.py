"""The request that copies records out of a zone, and the change that loading them reports."""

from typing import Any, NamedTuple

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


class Reloaded(NamedTuple):
    """A change: a table's rows came or changed in bulk, so what depends on it must read it anew."""

    table: RecordKind
