"""Copying a cloud's records out for a backup, and back in."""

from typing import Literal, TypeAlias

from eventcloud.wire.codec import Message, Request

RecordKind: TypeAlias = Literal[
    "sources",
    "mailboxes",
    "mail",
    "quads",
    "changes",
    "floors",
    "headers",
    "history",
    "fragments",
    "held",
    "fronts",
    "spaces",
    "uploads",
    "bridge_digests",
]
"""The tables whose rows are copied out of zones. Merges and backups copy them in this order.

A kind follows those that it depends on. New ones go last, since a merge may outlast an upgrade.
"""


class RecordPage(Message, frozen=True):
    pages: list[bytes]
    cursor: bytes | None


class PinHistory(Request[None], frozen=True):
    """Stops every zone from trimming or compacting anything for a while. Zero ends the hold."""

    tag = "Hold"
    holder: str
    for_s: float


class ExportRecords(Request[RecordPage], frozen=True):
    tag = "ExportRecords"
    kind: RecordKind
    cursor: bytes | None = None


class ImportRecords(Request[None], frozen=True):
    tag = "ImportRecords"
    kind: RecordKind
    records: bytes
