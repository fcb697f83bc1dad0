"""Copying a cloud's records out for a backup, and back in."""

from typing import Literal, TypeAlias, get_args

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

BACKED_UP = [kind for kind in get_args(RecordKind) if kind not in ("fragments", "fronts")]
"""Restored mailboxes install their fragments again, and learn the fronts from new events."""

_GRAPH_KINDS: list[RecordKind] = ["quads", "changes", "floors", "headers"]
RESTORED_LAST: list[RecordKind] = ["sources", "history", "spaces"]
"""Streams start work at once, so all that they rely on has to be there."""
RESTORED_FIRST = _GRAPH_KINDS + [k for k in BACKED_UP if k not in _GRAPH_KINDS + RESTORED_LAST]
"""The graphs, and then every other kind. So a new kind is backed up and restored by default."""


class RecordPage(Message, frozen=True):
    """Encoded pages of records, and the cursor to go on from if there are more."""

    pages: list[bytes]
    cursor: bytes | None


class PinHistory(Request[None], frozen=True):
    """Stops every zone from deleting any of its past for a while. Zero seconds ends the pin."""

    tag = "Hold"
    holder: str
    for_s: float
    is_replay: bool = False
    """Otherwise it is for a backup or a restore, and also stops work that would spoil the copy."""


class ExportRecords(Request[RecordPage], frozen=True):
    """Reads the next records of one kind, from all zones in turn."""

    tag = "ExportRecords"
    kind: RecordKind
    cursor: bytes | None = None


class ImportRecords(Request[None], frozen=True):
    """Loads a page that `ExportRecords` gave. Loading it again changes nothing."""

    tag = "ImportRecords"
    kind: RecordKind
    records: bytes
