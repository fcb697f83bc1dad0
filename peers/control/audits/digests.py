"""The check that a zone's replicas hold the same data: they compare digests at one log position.

A replica has an `Attest` command logged, which names some ranges of the tables. Each voter that
applies it computes a digest of those ranges, and tells the others two hashes of that. One is the
same for all who agree, and shows an honest peer with a damaged copy that it is the odd one out, so
that it has itself rebuilt. The other is bound to the sender's id, so it cannot be repeated by a
peer that lacks the data.

A replica that came as a snapshot only repeats its sender, who may have lied. Until others have
confirmed the whole of it, the two count as one, unless there is no other origin to go by.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from random import Random
from typing import Annotated, Any, TypeAlias, cast

import trio
from msgspec import Meta

from eventcloud.errors import DamageError
from eventcloud.peers.control.audits.policy import FailedCheck, silence
from eventcloud.peers.control.audits.ranges import samples
from eventcloud.peers.dispatch import serves
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.storage.digests import DIGEST_VERSION, Attest, Digest, TableRange
from eventcloud.peers.storage.operations import Later
from eventcloud.peers.zones.leadership import LeaderService
from eventcloud.peers.zones.replica import Replica
from eventcloud.waiting import Signal
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, RedirectError, ZoneId

log = logging.getLogger(__name__)

_REMEMBERED_ROUNDS = 16
_GRACE_S = 4.0
_MISSES_WORTH_A_WARNING = 3

_Short: TypeAlias = Annotated[bytes, Meta(max_length=32)]
_OnResult: TypeAlias = Callable[[PeerId, FailedCheck | None], None]


class Attestation(Request[None], frozen=True):
    """One voter's two hashes of its digest, for one logged `Attest`."""

    tag = "Attestation"
    zone: ZoneId
    index: int
    """A command that was sent again is logged again, so its nonce alone names no round."""
    nonce: _Short
    digest_version: int
    common: _Short
    """The hash that is the same for all who agree."""
    proof: _Short
    """The hash that is bound to the sender's id."""
    copied_from: PeerId | None


class DigestService(LeaderService):
    """The leader's part: it logs an `Attest` for any replica, and does not reveal the digest."""

    @cached_property
    def _one_at_a_time(self) -> trio.Lock:
        return trio.Lock()

    @serves(Attest)
    async def _attest(self, command: Attest) -> None:
        async with self._one_at_a_time:
            later = cast(Later[Digest], await self.leadership.commit(command))
            self.leadership.replica.log.broadcast_commit()
            await self.leadership.replica.finish(later)


@dataclass
class _Round:
    """A logged `Attest`, with this replica's digest and the attestations heard so far."""

    index: int
    command: Attest
    digest: Digest
    voters: tuple[PeerId, ...]
    heard: dict[PeerId, Attestation] = field(default_factory=dict)
    reported: set[PeerId] = field(default_factory=set)

    @property
    def agreeing(self) -> list[PeerId]:
        return [peer for peer, each in self.heard.items() if each.proof == _hash(self.digest, peer)]

    @property
    def is_backed(self) -> bool:
        """Whether a majority has proved to have this replica's digest."""
        return self._is_majority(self.agreeing)

    @property
    def is_outvoted(self) -> bool:
        """Whether a majority agrees on another digest."""
        groups: dict[bytes, list[PeerId]] = defaultdict(list)
        for peer, each in self.heard.items():
            groups[each.common].append(peer)
        groups.pop(_hash(self.digest, ""), None)
        return any(map(self._is_majority, groups.values()))

    def _is_majority(self, group: list[PeerId]) -> bool:
        """Whether these voters are a majority, if a copy and its origin count as one."""
        origins = {peer: each.copied_from or peer for peer, each in self.heard.items()}
        are_alike = len(origins) == len(self.voters) and len(set(origins.values())) == 1
        if are_alike or len(group) == len(self.voters):
            return 2 * len(group) > len(self.voters)
        independent = {origins[peer] for peer in group if self.heard[peer].copied_from not in group}
        return 2 * len(independent) > len(self.voters)


class Comparisons:
    """One replica's part in comparing digests. It reports each other voter's result."""

    def __init__(
        self, replica: Replica, router: Router, random: Random, on_result: _OnResult
    ) -> None:
        self._replica = replica
        self._router = router
        self._random = random
        self._on_result = on_result
        self._me = router.directory.me.id
        self._rounds: dict[tuple[int, bytes], _Round] = {}
        self._early: dict[PeerId, dict[tuple[int, bytes], Attestation]] = {}
        """From those that applied a round before this replica did."""
        self._round_changed = Signal()
        self._unfinished = 0
        self._next = TableRange()
        self._disputed: list[TableRange] = []
        self._missed = Counter[PeerId]()
        self._excused_through: dict[PeerId, int] = {}
        """An honest peer needs one lost round to find out, so those logged by then do not count."""

    @property
    def is_at_start(self) -> bool:
        return self._next == TableRange()

    async def sweep(self) -> None:
        """Compares the next range of the tables and some random ones, or else the disputed
        again."""
        replica, ranges, self._disputed = self._replica, self._disputed, []
        is_onward, leadership = not ranges, (replica.log.term, replica.log.leader)
        if is_onward:
            sampling = await replica.file.read(lambda tables: samples(tables, self._random))
            sampled = await replica.finish(sampling)
            ranges = [self._next, *sampled]
        this = await self._log(ranges)
        with trio.move_on_after(_GRACE_S):
            await self._round_changed.until(lambda: len(this.heard) == len(this.voters))
        if leadership == (replica.log.term, replica.log.leader):
            self._report_silence(this)
        if is_onward and (this.is_backed or not replica.copied_from):
            self._next = this.digest.next_range
            if self.is_at_start:
                replica.copied_from = None

    async def compare(self, ranges: list[TableRange]) -> None:
        """Returns if and when a majority agrees with this replica, which has then caught up too."""
        this = await self._log(ranges)
        await self._round_changed.until(lambda: this.is_backed)

    async def attest(self, index: int, command: Attest, later: Later[Digest]) -> None:
        """Starts a round, once this replica has applied its command, and tells the other voters."""
        state, key, me = self._replica.state, (index, command.nonce), self._me
        if me not in state.membership.voters or self._unfinished >= _REMEMBERED_ROUNDS:
            return
        self._unfinished += 1
        try:
            digest = await self._replica.finish(later)
        except RedirectError:
            return
        finally:
            self._unfinished -= 1
        hashes = _hash(digest, ""), _hash(digest, me)
        mine = Attestation(state.id, *key, DIGEST_VERSION, *hashes, self._replica.copied_from)
        this = _Round(index, command, digest, state.membership.voters, {me: mine})
        _remember(self._rounds, key, this)
        for voter in this.voters:
            if early := self._early.get(voter, {}).pop(key, None):
                self.hear(voter, early)
        for voter in () if this.is_outvoted else this.voters:
            if voter != me:
                self._router.links.tell(voter, mine)
        self._round_changed.notify()

    def hear(self, sender: PeerId, attestation: Attestation) -> None:
        """Takes another voter's attestation, which may arrive before its round has started here."""
        key = attestation.index, attestation.nonce
        this = self._rounds.get(key)
        if this is None:
            members = self._replica.log.membership.members
            self._early = {peer: each for peer, each in self._early.items() if peer in members}
            _remember(self._early.setdefault(sender, {}), key, attestation)
        elif attestation.digest_version != DIGEST_VERSION:
            this.reported.add(sender)
        elif sender in this.voters and sender not in this.heard:
            this.heard[sender] = attestation
            self._act_on(this)
            self._round_changed.notify()

    async def _log(self, ranges: list[TableRange]) -> _Round:
        """Has an `Attest` logged, and returns its round once this replica has applied it."""
        nonce = self._random.randbytes(16)
        await self._router.ask(self._replica.info.box.low, Attest(nonce, ranges))
        while not (logged := [r for r in self._rounds.values() if r.command.nonce == nonce]):
            await self._round_changed.wait()
        return logged[-1]

    def _act_on(self, this: _Round) -> None:
        replica = self._replica
        if this.is_backed:
            for voter in this.heard:
                if voter != self._me and voter not in this.reported:
                    this.reported.add(voter)
                    self._report(voter, this)
        elif this.is_outvoted:
            replica.fail(DamageError(f"{replica.file.name}.sqlite differs from the other replicas"))
        elif len(this.heard) == len(this.voters):
            zone = replica.state.id
            log.warning("the replicas of zone %s differ, and no majority can be trusted", zone)

    def _report(self, voter: PeerId, this: _Round) -> None:
        del self._missed[voter]
        if voter in this.agreeing:
            self._on_result(voter, None)
        elif this.index > self._excused_through.get(voter, 0):
            self._excused_through[voter] = self._replica.log.last.index
            self._disputed = this.command.ranges
            detail = f"it could not prove to hold the zone's data at log position {this.index}"
            self._on_result(voter, FailedCheck("data", detail))

    def _report_silence(self, this: _Round) -> None:
        """A silent leader fails, as it attests before it replies. A follower may just be slow."""
        silent = (v for v in this.voters if v not in this.heard and v not in this.reported)
        for voter in filter(self._router.links.is_up, silent):
            self._missed[voter] += 1
            if voter == self._replica.log.leader:
                self._on_result(voter, silence("data", "it gave no proof of its data"))
            elif self._missed[voter] == _MISSES_WORTH_A_WARNING:
                zone = self._replica.info.id
                log.warning("peer %s takes no part in audits of zone %s", voter, zone)


def _hash(digest: Digest, peer: PeerId) -> bytes:
    return sha256(digest.value + peer.encode()).digest()


def _remember(recent: dict[Any, Any], key: object, value: object) -> None:
    recent[key] = value
    if len(recent) > _REMEMBERED_ROUNDS:
        del recent[next(iter(recent))]
