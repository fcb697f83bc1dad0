"""The requests that peers send to a zone, to copy its records out."""

from typing import Any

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
