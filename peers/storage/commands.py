"""The requests that peers send to a zone, to copy its records out."""

from typing import Any, NamedTuple

from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.records import RecordKind
from eventcloud.wire.transport.connection import Target


class ZoneRecords(Message, frozen=True):
    records: bytes
    key: list[Any] | None


class Export(Request[ZoneRecords], frozen=True):
    tag = "Export"
    kind: RecordKind
    key: list[Any] | None = None
    key_origin: Target | None = None


class Reloaded(NamedTuple):
    """A change: a table's rows came or changed in bulk, so what depends on it must read it anew."""

    table: RecordKind
