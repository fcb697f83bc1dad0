"""The requests that inspect and operate a cloud: status, settings, tokens, peers."""

from typing import Any, Literal, TypeAlias

from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.cloud import PeerId, PeerInfo, Settings, ZoneId, ZoneInfo
from eventcloud.wire.messages.load import LoadReport
from eventcloud.wire.messages.verdicts import Verdict
from eventcloud.wire.security.tokens import Grant


class ZoneStatus(Message, frozen=True):
    """One zone, as its leader reports it."""

    zone: ZoneInfo
    quads: int | None
    """None if no leader answered."""
    settled: bool
    """All its replicas are in step, and nothing is being moved."""
    peers: list[PeerInfo]
    settings: Settings
    resting: tuple[PeerId, ...] = ()
    """Members that keep a copy without a vote, and may be away."""


ProblemKind: TypeAlias = Literal["copies", "link", "clock", "disk", "task"]


class Problem(Message, frozen=True):
    """Something that an operator should mend, though the cloud may be serving meanwhile."""

    kind: ProblemKind
    message: str
    peers: tuple[PeerId, ...] = ()
    zone: ZoneId | None = None


class CloudStatus(Message, frozen=True):
    """All the zones and peers of a cloud, as an entry peer has gathered them."""

    cloud: str
    settled: bool
    """Every zone has a leader and the replicas that the peers allow, and nothing is moving."""
    zones: list[ZoneStatus]
    peers: list[tuple[PeerInfo, bool]]
    """Each with whether it is up."""
    loads: tuple[LoadReport, ...] = ()
    barred: tuple[Verdict, ...] = ()
    problems: tuple[Problem, ...] = ()
    clock_offsets_s: dict[PeerId, float] = {}  # noqa: RUF012
    """How far the clock of each peer that is up is ahead of the cloud's time."""
    has_setup: bool = False

    @property
    def healthy(self) -> bool:
        return self.settled and not self.problems


class GetStatus(Request[CloudStatus], frozen=True):
    """Asks for the state of every zone and peer."""

    tag = "GetStatus"


class ChangeSettings(Request[Settings], frozen=True):
    """Changes the cloud's settings, and returns them all."""

    tag = "ChangeSettings"
    changes: dict[str, Any]
    """New values by field, of `Settings` or of its limits. With none, this only reads."""
    dry_run: bool = False
    """Only gives the settings as they would be."""


class GetContext(Request[str], frozen=True):
    """The cloud's common context as JSON; empty if it has none."""

    tag = "GetContext"


class CheckToken(Request[Grant | None], frozen=True):
    """What the connection's token allows, if it is still good. None means everything."""

    tag = "CheckToken"


class Revoke(Request[list[str]], frozen=True):
    """Revokes tokens or certificates, and returns all revoked ids. With none it only reads."""

    tag = "Revoke"
    ids: list[str]
    force: bool = False
    """Even if a zone then has no majority."""


class Control(Request[list[dict[str, Any]]], frozen=True):
    """Lists every role of the control layer, or else one, after making any changes to it."""

    tag = "Control"
    role: str | None = None
    use: str | None = None
    changes: dict[str, Any] = {}  # noqa: RUF012


class FindPeer(Request[PeerInfo], frozen=True):
    tag = "FindPeer"
    name: str
    """Its id or its address."""


class Leave(Request[None], frozen=True):
    """Retires a peer. It is answered once the peer has handed everything over."""

    tag = "Leave"
    peer: PeerId


class Recover(Request[str], frozen=True):
    """Brings back a zone whose majority is gone for good. Returns an account of what was done."""

    tag = "Recover"
    zone: ZoneId
    empty: bool = False
