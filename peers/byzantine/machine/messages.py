"""What a zone may tell a zone, itself included, and the tasks that it may set itself."""

from typing import TypeAlias

from eventcloud.peers.matching.commands import Fragments
from eventcloud.peers.storage.disk_space import DiskSpace
from eventcloud.peers.subscriptions.commands import Run
from eventcloud.wire.codec import Message
from eventcloud.wire.messages.cloud import PeerId, Settings
from eventcloud.wire.messages.subscribing import StoredSubscription
from eventcloud.wire.messages.transactions import Outcome, Transact

Cursor: TypeAlias = tuple[int, str, int]
"""The time, source and last sequence of the last batch that a replay has taken."""


class Portion(Message, frozen=True, tag="portion"):
    """What a batch changes in one zone's graphs, to be stored at that commit time."""

    time: int
    source: str
    first: int
    last: int
    time_ms: int
    packed: bytes


class Notifications(Message, frozen=True, tag="notifications"):
    runs: dict[str, list[Run]]
    """By mailbox."""
    are_replayed: bool = False


class Matched(Message, frozen=True, tag="matched"):
    progress: dict[str, int]


class AddSubscription(Message, frozen=True, tag="add"):
    """Every zone matches its own sources' publications, and so holds every subscription."""

    fragments: Fragments
    replay_since_ms: int | None


class RemoveSubscriptions(Message, frozen=True, tag="remove"):
    ids: list[str]


class HistoryKept(Message, frozen=True, tag="kept"):
    """For a replay: the zone keeps its history up to there, and matches whatever follows."""

    mailbox: str
    zone: int
    through_ms: int
    clock: int


class ReplayStep(Message, frozen=True, tag="replay"):
    subscription: StoredSubscription
    through_ms: dict[int, int]
    """By zone."""
    after: Cursor


class ReplayOver(Message, frozen=True, tag="replayed"):
    mailbox: str


class CommitWrite(Message, frozen=True, tag="commit"):
    """A transaction's outcome and its packed batches. Those of a `Write` are its uploads."""

    request: Transact
    time: int
    outcome: Outcome
    batches: list[bytes]


class NewSettings(Message, frozen=True, tag="settings"):
    settings: Settings


class ZoneNews(Message, frozen=True, tag="news"):
    """What the others have to know of a zone. It says so again whenever that changes."""

    zone: int
    tight_disks: dict[PeerId, DiskSpace] = {}  # noqa: RUF012
    retired: dict[str, str] = {}  # noqa: RUF012
    """As in its roster."""
    history_from_ms: int = 0
    reads_from: int = 0
    """It will read no version of an earlier publication, and no earlier snapshot."""


ZoneMessage: TypeAlias = (
    Portion
    | Notifications
    | Matched
    | AddSubscription
    | RemoveSubscriptions
    | HistoryKept
    | ReplayStep
    | ReplayOver
    | CommitWrite
    | NewSettings
    | ZoneNews
)


class MatchBatches(Message, frozen=True, tag="match"):
    batches: list[tuple[str, int, int]]
    """Each one's source, last sequence and commit time."""
    size_bytes: int

    @property
    def progress(self) -> dict[str, int]:
        return {source: last for source, last, _ in self.batches}


class RunTransaction(Message, frozen=True, tag="transact"):
    request: Transact


Task: TypeAlias = MatchBatches | RunTransaction | ReplayStep | AddSubscription | RemoveSubscriptions


class Letter(Message, frozen=True):
    """All that one block of a zone has for another zone."""

    promise: int
    """The sender has sent every portion up to this commit time."""
    received: int
    """The number of the last letter that it has had in return."""
    messages: list[ZoneMessage]


class TaskResult(Message, frozen=True):
    """What a task sent, each message with its zone; or the class and text of its error."""

    messages: list[tuple[int, ZoneMessage]]
    error: tuple[str, str] | None = None
