"""Copying a cloud's records out for a backup, and back in."""

from typing import Literal, TypeAlias, get_args

from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.fields import WholeNumber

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
    "dated_quads",
    "pending",
    "decisions",
    "setups",
    "newest",
    "expected",
    "shared_fragments",
]
"""The tables whose rows are copied out of zones. Merges and backups copy them in this order.

A kind follows those that it depends on. New ones go last, since a merge may outlast an upgrade.
"""

_NOT_BACKED_UP = (
    "fragments",
    "shared_fragments",
    "fronts",
    "dated_quads",
    "pending",
    "decisions",
    "setups",
)
BACKED_UP = [kind for kind in get_args(RecordKind) if kind not in _NOT_BACKED_UP]
"""Restored mailboxes install their fragments again, and learn the fronts from new events. A
restored cloud starts an order of its own. The set-up is copied with the settings."""
MERGED = [kind for kind in get_args(RecordKind) if kind not in ("quads", "changes")]
"""It has the quads as `dated_quads`."""
COPIED_FIRST: list[RecordKind] = ["sources", "mailboxes", "mail"]
"""A backup copies these before it chooses its snapshot, and the others as of that."""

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


class ChooseBackupTime(Request[int], frozen=True):
    """The time of a snapshot that holds every publication which is in a stream by now."""

    tag = "ChooseBackupTime"


class ExportRecords(Request[RecordPage], frozen=True):
    """Reads the next records of one kind, from all zones in turn."""

    tag = "ExportRecords"
    kind: RecordKind
    cursor: bytes | None = None
    time: WholeNumber | None = None
    """From `ChooseBackupTime`."""


class ImportRecords(Request[None], frozen=True):
    """Loads a page that `ExportRecords` gave. Loading it again changes nothing."""

    tag = "ImportRecords"
    kind: RecordKind
    records: bytes
