"""How peers describe the cloud to each other, to trackers and to clients."""

from typing import TypeAlias

from msgspec.structs import replace

from eventcloud.errors import Error
from eventcloud.geometry.boxes import Box, Cut
from eventcloud.limits import DEFAULT_LIMITS, MIB, Limits
from eventcloud.wire.codec import Message, Request

PeerId: TypeAlias = str
ZoneId: TypeAlias = str

_DAY_S = 24 * 3600.0


class Presence(Message, frozen=True):
    """The recent hours that a peer spent online. An hour is a 24th of `day_s`."""

    day_s: float
    last_hour: int
    """The latest of them, counted from 1970."""
    hours: int
    """How many hours the record covers."""
    bits: bytes
    """A little-endian number, whose bit n stands for the hour `last_hour - n`."""


class PeerInfo(Message, frozen=True):
    """What a peer says about itself. Of two records, the higher revision is the later."""

    id: PeerId
    address: str
    revision: int
    """Raised by the peer itself whenever it starts or changes this record."""
    leaving: bool = False
    presence: Presence | None = None
    key: bytes = b""
    """The Ed25519 public key that checks the findings it signs in audits."""
    certificate: str = ""
    """The id of its TLS certificate, in a cloud with keys."""
    log_schema: int = 0
    """Higher for a release that can apply more: see `peers.storage.log_schema`."""

    @property
    def host(self) -> str:
        return self.address.rpartition(":")[0]

    def __str__(self) -> str:
        return f"peer {self.id} at {self.address}"


class ZoneInfo(Message, frozen=True):
    """Where a zone lies and who holds it, as some replica last saw that."""

    id: ZoneId
    box: Box
    cuts: tuple[Cut, ...]
    """The splits that lead from the whole space to its box."""
    epoch: int
    """Rises with every split and merge: of two zones that overlap, the higher is the later."""
    term: int
    revision: int
    """The log index of the last change to `preferred_leader`, `replicas` or `learners`."""
    leader: PeerId | None
    """The leader in `term`."""
    preferred_leader: PeerId | None
    """The peer that leads the zone whenever it is able to. A zone without one is spare."""
    replicas: tuple[PeerId, ...]
    """The voters of its Raft group."""
    learners: tuple[PeerId, ...] = ()
    frozen: bool = False
    """It serves nothing while its sibling absorbs it."""

    @property
    def members(self) -> tuple[PeerId, ...]:
        """Its voters and its learners."""
        return self.replicas + self.learners

    @property
    def peers(self) -> tuple[PeerId, ...]:
        """Its members, and its preferred leader even before that has become one."""
        members, preferred = self.members, self.preferred_leader
        return (*members, preferred) if preferred and preferred not in members else members

    def is_newer_than(self, other: "ZoneInfo") -> bool:
        """Compares two accounts of the same zone."""
        mine = (self.epoch, self.term, self.revision, self.leader is not None)
        return mine > (other.epoch, other.term, other.revision, other.leader is not None)


class News(Message, frozen=True):
    """Some zones, with the addresses of the peers that they name."""

    zones: list[ZoneInfo]
    peers: list[PeerInfo]


class RedirectError(Error):
    """The peer that was asked cannot serve that zone at that epoch now. It says what it knows."""

    def __init__(self, message: str = "not the zone's leader", news: News | None = None) -> None:
        super().__init__(message)
        self.news = news


class ExpiryRule(Message, frozen=True):
    """Events are deleted `age_s` after their last write. Empty fields match all.

    The source is a pattern, as for `fits_source`.
    """

    age_s: float
    source: str = ""
    graph_prefix: str = ""


class ClockStep(Message, frozen=True, order=True):
    """An abrupt change of the cloud's time that no majority vouched for: see `peers.clock`."""

    number: int
    to_ms: int
    by_ms: int


class Settings(Message, frozen=True):
    """What holds for the whole cloud. Every zone logs a copy, and the highest revision wins."""

    revision: tuple[int, str] = (0, "")
    replicas: int = 3
    rebuild_after_s: float = 30.0
    history_s: float = 7 * _DAY_S
    mailbox_s: float = 7 * _DAY_S
    mailbox_bytes: int = 1024 * MIB
    lease_s: float = 30.0
    limits: Limits = DEFAULT_LIMITS
    expiry: tuple[ExpiryRule, ...] = ()
    revoked: str = ""
    """Revoked tokens and certificates, between spaces: a zone saves this with every write."""
    context: str = ""
    """The common context as JSON. Only proxies read it."""
    control: str = ""
    """The components chosen for the control layer, as JSON. Only that layer reads it."""
    most_copies: int = 0
    """The most replicas that a zone has ever had, which tells a degraded cloud from a small one."""
    clock_steps: tuple[ClockStep, ...] = ()
    setup: str = ""
    """The digest of the set-up, if there is one: see `messages.setup`."""
    validated: tuple[str, ...] = ()
    """The patterns of the sources that it has shapes for. Others never wait for it."""

    def merged(self, other: "Settings") -> "Settings":
        """The later of the two, with the fields that only grow taken from both."""
        if other == self:
            return self
        return replace(
            other if other.revision > self.revision else self,
            revoked=" ".join(sorted({*self.revoked.split(), *other.revoked.split()})),
            most_copies=max(self.most_copies, other.most_copies),
            clock_steps=max(self.clock_steps, other.clock_steps, key=lambda steps: steps[::-1]),
        )


class Introduction(Message, frozen=True):
    """Some peers to connect to, and what a newcomer must know before it does."""

    cloud: str
    """The cloud's id; empty from a tracker that no peer has told yet."""
    peers: list[PeerInfo]
    limits: Limits = DEFAULT_LIMITS
    revoked: tuple[str, ...] = ()
    """The entries for certificates in the cloud's list of revocations."""


class Introduce(Request[Introduction], frozen=True):
    """Asks a tracker or a peer for some peers. A peer that asks announces itself by its hello."""

    tag = "Introduce"
    barred: tuple[PeerId, ...] = ()
    """The peers that it knows to be evicted."""
    revoked: tuple[str, ...] = ()
    """The certificates that it knows to be revoked."""
