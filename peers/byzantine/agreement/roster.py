"""The roster: who votes on the next block, and who leads. It follows from the blocks so far.

There are always 3f+1 *members*. Any further peer is a *spare*, which follows the chain without a
vote, and takes the seat of a member that leaves, is evicted or stays away. Each block is decided by
the roster that the block before it left, so no two rosters are ever in force at one height.
"""

from collections.abc import Iterator
from typing import Any, Self

from msgspec.structs import replace

from eventcloud.errors import AccessError, AuthenticationError, Error, InputError, UnavailableError
from eventcloud.peers.access.rights import is_operator
from eventcloud.peers.byzantine.agreement.leaders import round_ms
from eventcloud.peers.byzantine.agreement.messages import Block, Equivocation, Report, Vote
from eventcloud.peers.storage.disk_space import DiskSpace
from eventcloud.wire.byzantine import SignedRequest
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.messages.operating import Leave, Revoke
from eventcloud.wire.security.credentials import Credentials, digest_of
from eventcloud.wire.security.tokens import KeyedGrant

LEFT = "has left"
ROSTER_TAGS = {each.tag for each in (Report, Equivocation, Leave, Revoke)}
_MOST_SPARES = 32
_FRESH_MS = 20_000
_BENCH_MS = 60_000
_MOST_DOUBLINGS = 8
_OPERATORS_BLOCKS = 500
_WORTH_MOVING, _WORTH_MOVING_MS = 0.8, 5


class Seat(Message, frozen=True):
    """A member or a spare."""

    id: PeerId
    key: bytes
    report: Report | None = None
    """Its latest. A founder has none at first."""
    report_base: int = -1
    report_ms: int = 0
    strikes: int = 0
    """How often it has failed as the leader."""
    benched_until_ms: int = 0
    """Until then it leads only if all others fail."""


class Roster(Message, frozen=True):
    cloud: str
    zone: int
    members: tuple[Seat, ...]
    leaders: tuple[PeerId, ...]
    """The members, in the order in which they lead the rounds of the next height."""
    height: int = 0
    digest: bytes = b""
    time_ms: int = 0
    """These three are of the last block."""
    spares: tuple[Seat, ...] = ()
    retired: dict[str, str] = {}  # noqa: RUF012
    """The ids of the peers and tokens that count no more, each with why. A retired member keeps its
    seat, without a vote, until there is a spare."""
    epoch: int = 1
    term: int = 1
    """These two rise with each change of the members, and of the leader."""
    led_since: int = 0
    block_bytes: int = 0
    """A moving mean."""
    answered: tuple[tuple[int, bytes], ...] = ()
    """The bases and digests of operators' requests, until those are too old to be taken again."""

    @classmethod
    def first(cls, credentials: Credentials) -> Self:
        """The roster of the founders of that replica's zone."""
        founders = [
            g for g in map(credentials.grant_of, credentials.founders) if g and g.is_replica
        ]
        zone = credentials.grant.zone
        seats = tuple(Seat(each.id, each.key) for each in founders if each.zone == zone)
        if len({each.id for each in seats}) != 3 * credentials.faults + 1:
            raise InputError("founders.txt is missing or damaged; `eventcloud keys peer` copies it")
        cloud, leaders = digest_of(*(each.key for each in founders)), tuple(s.id for s in seats)
        return cls(cloud.hex()[:12], zone, seats, leaders, digest=digest_of(cloud, bytes([zone])))

    @property
    def faults(self) -> int:
        return len(self.members) // 3

    @property
    def quorum(self) -> int:
        """Any two sets of so many members share an honest one."""
        return 2 * self.faults + 1

    @property
    def seats(self) -> tuple[Seat, ...]:
        return self.members + self.spares

    def leader_of(self, round: int) -> PeerId:
        return self.leaders[round % len(self.leaders)]

    def voting_key(self, voter: PeerId, incarnation: str) -> bytes | None:
        """None unless it is a member with a vote, and with the disk that it last reported from."""
        for seat in self.members:
            if seat.id == voter and voter not in self.retired:
                is_same = seat.report is None or seat.report.incarnation == incarnation
                return seat.key if is_same else None
        return None

    def is_signed(self, vote: Vote, credentials: Credentials) -> bool:
        key = self.voting_key(vote.voter, vote.incarnation)
        return key is not None and credentials.is_signed(vote.statement, key, vote.signature)

    def check_admitted(self, grant: KeyedGrant, time_ms: int) -> None:
        if grant.id in self.retired or grant.has_expired(time_ms):
            raise AuthenticationError(grant.rejection_text(grant.id in self.retired))

    def after(self, block: Block, credentials: Credentials) -> tuple["Roster", dict[int, Error]]:
        """The next roster, and why it refused some of the block's requests, by their places."""
        mean_bytes = (7 * self.block_bytes + block.size_bytes) // 8
        roster = replace(self, height=block.height, digest=block.digest, time_ms=block.time_ms)
        roster, refusals = replace(roster, block_bytes=mean_bytes), {}
        for failed in self.leaders[: self.leaders.index(block.author)]:
            roster = roster._benching(failed)
        is_changed = block.author != self.leaders[0]
        for place, signed in enumerate(block.requests):
            if signed.tag in ROSTER_TAGS:
                try:
                    roster, is_changed = roster._with(signed, credentials), True
                except Error as refusal:
                    refusals[place] = refusal
                roster = roster._remembering(signed, credentials)
        return roster._reseated()._ranked(block.author) if is_changed else roster, refusals

    def _with(self, signed: SignedRequest, credentials: Credentials) -> "Roster":
        """A peer's request changes nothing if it comes again. An operator's is taken only once."""
        grant = credentials.grant_of(signed.credential)
        assert grant is not None
        self.check_admitted(grant, self.time_ms)
        request: Request[Any] = signed.opened()
        match request:
            case Report() if grant.is_replica and grant.zone == self.zone:
                return self._with_report(grant, request, signed.base)
            case Equivocation((one, other)) if grant.is_replica and one.contradicts(other):
                return self._evicting(one, other, credentials)
            case Revoke() | Leave() if is_operator(grant) and not self._is_new(signed):
                raise UnavailableError("the request has been answered, or is too old")
            case Revoke(ids) if is_operator(grant):
                return self._revoking(ids)
            case Leave(peer) if is_operator(grant):
                return self._without(peer)
        raise AccessError("this needs an admin token that is not limited to some graphs")

    def _is_new(self, signed: SignedRequest) -> bool:
        is_recent = self.height - _OPERATORS_BLOCKS <= signed.base < self.height
        return is_recent and (signed.base, signed.digest) not in self.answered

    def _remembering(self, signed: SignedRequest, credentials: Credentials) -> "Roster":
        if not (is_operator(credentials.grant_of(signed.credential)) and self._is_new(signed)):
            return self
        kept = (each for each in self.answered if each[0] >= self.height - _OPERATORS_BLOCKS)
        return replace(self, answered=(*kept, (signed.base, signed.digest)))

    def _evicting(self, one: Vote, other: Vote, credentials: Credentials) -> "Roster":
        """Whatever their incarnation, or a cheat could escape by reporting a new one."""
        for seat in (each for each in self.seats if each.id == one.voter):
            if all(credentials.is_signed(v.statement, seat.key, v.signature) for v in (one, other)):
                return self._retiring([seat.id], "was evicted for signing two blocks")
        return self

    def _with_report(self, grant: KeyedGrant, report: Report, base: int) -> "Roster":
        seat = next((each for each in self.seats if each.id == grant.id), None)
        if seat is None and len(self.spares) < _MOST_SPARES:
            joined = replace(self, spares=(*self.spares, Seat(grant.id, grant.key)))
            return joined._with_report(grant, report, base)
        if seat is None or not seat.report_base < base < self.height:
            return self
        return self._changing(
            replace(seat, report=report, report_base=base, report_ms=self.time_ms)
        )

    def _without(self, name: str) -> "Roster":
        ids = [each.id for each in self.seats if each.id.startswith(name) and name]
        roster = self._retiring(ids[:1], LEFT)._reseated()
        if ids and ids[0] not in self.retired and ids[0] in roster.leaders:
            raise InputError(
                f"peer {name} cannot leave: this cloud needs {len(self.members)} replicas, and has "
                "no spare peer to take its place"
            )
        return roster

    def _revoking(self, ids: list[str]) -> "Roster":
        roster = self._retiring(ids, "has been revoked")._reseated()
        if sum(each not in roster.retired for each in roster.leaders) < self.quorum:
            raise InputError("that would leave too few replicas to agree; add a peer first")
        return roster

    def _retiring(self, ids: list[str], why: str) -> "Roster":
        spares = tuple(each for each in self.spares if each.id not in ids)
        return replace(self, retired=dict.fromkeys(ids, why) | self.retired, spares=spares)

    def _changing(self, seat: Seat) -> "Roster":
        def changed(seats: tuple[Seat, ...]) -> tuple[Seat, ...]:
            return tuple(seat if each.id == seat.id else each for each in seats)

        return replace(self, members=changed(self.members), spares=changed(self.spares))

    def _benching(self, peer: PeerId) -> "Roster":
        seat = next(each for each in self.members if each.id == peer)
        until_ms = self.time_ms + (_BENCH_MS << min(seat.strikes, _MOST_DOUBLINGS))
        return self._changing(replace(seat, strikes=seat.strikes + 1, benched_until_ms=until_ms))

    def fresh_reports(self, since_height: int = -1) -> Iterator[Report]:
        """Of the members that have a vote."""
        for seat in self.members:
            is_fresh = seat.report_ms > self.time_ms - _FRESH_MS and seat.report_base > since_height
            if seat.report and is_fresh and seat.id not in self.retired:
                yield seat.report

    def tight_disks(self) -> dict[PeerId, DiskSpace]:
        """By the members' latest reports, however old: a full disk may have stopped its peer."""
        return {s.id: s.report.space for s in self.members if s.report and s.report.space}

    def is_up(self, peer: PeerId) -> bool:
        """Whether it has reported, and f+1 members have not since found it out of reach."""
        seat = next(each for each in self.seats if each.id == peer)
        later = self.fresh_reports(seat.report_base)
        lost = sum(peer not in each.links and each is not seat.report for each in later)
        return seat.report is not None and lost <= self.faults and peer not in self.retired

    def _is_away(self, seat: Seat) -> bool:
        return sum(seat.id in each.away for each in self.fresh_reports()) > self.faults

    def _reseated(self) -> "Roster":
        """Gives one seat to a spare, if one is due. A member that was away may join again."""
        spares = tuple(each for each in self.spares if not self._is_away(each))
        ready = [s for s in spares if s.report_ms > self.time_ms - _FRESH_MS and self.is_up(s.id)]
        due = [each for each in self.members if each.id in self.retired]
        due += filter(self._is_away, self.members)
        if not (ready and due):
            return replace(self, spares=spares)
        old, new = due[0], ready[0]
        return replace(
            self,
            members=tuple(new if each is old else each for each in self.members),
            spares=tuple(each for each in spares if each is not new),
            leaders=(*(each for each in self.leaders if each != old.id), new.id),
            epoch=self.epoch + 1,
        )

    def _ranked(self, leader: PeerId) -> "Roster":
        """The leader stays, unless it is benched, or another would be clearly quicker."""
        roster, since = self, self.led_since if leader == self.leaders[0] else self.height
        is_slow = sum(each.slow == leader for each in self.fresh_reports(since)) > self.faults
        if is_slow and leader in self.leaders:
            roster = self._benching(leader)
        links = {each.id: each.report.links if each.report else {} for each in roster.members}

        def rank(seat: Seat) -> tuple[bool, int, float]:
            cost_ms = round_ms(seat.id, links, roster.block_bytes)
            if seat.id == leader:
                cost_ms = _WORTH_MOVING * cost_ms - _WORTH_MOVING_MS
            return seat.id in roster.retired, max(seat.benched_until_ms, roster.time_ms), cost_ms

        leaders = tuple(each.id for each in sorted(roster.members, key=rank))
        if leaders[0] == self.leaders[0] == leader:
            return replace(roster, leaders=leaders)
        return replace(roster, leaders=leaders, term=roster.term + 1, led_since=roster.height)
