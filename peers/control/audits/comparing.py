"""Has a zone's replicas compare digests of their state at one log position.

Each voter tells the others two hashes of its digest. One is the same for all who agree, and shows
an honest peer with a damaged copy that it is the odd one out, so that it has itself rebuilt. The
other is bound to the sender's id, so it cannot be passed on by a peer that lacks the data.

A replica that came as a snapshot only repeats its sender, who may have lied. Until others have
borne it out, the two count as one.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cryptography.hazmat.primitives.hashes import SHA256, Hash

from eventcloud.errors import DamageError
from eventcloud.peers.control.audits.policy import Lapse
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.storage.digests import Attest, Digest, Stretch, samples
from eventcloud.peers.zones.replica import Replica
from eventcloud.peers.zones.tenure import Duty, Handlers
from eventcloud.wire.cloud import PeerId, ZoneId
from eventcloud.wire.codec import Request
from eventcloud.wire.transport import Environment
from eventcloud.wire.waiting import Signal

log = logging.getLogger(__name__)

_REMEMBERED_ROUNDS = 16


class Attestation(Request[None], frozen=True):
    zone: ZoneId
    index: int
    common: bytes
    proof: bytes
    copied_from: PeerId | None


class Notary(Duty):
    """The owner's part: it logs the command, and keeps the digest to itself."""

    def handlers(self) -> Handlers:
        return {Attest: self._attest}

    async def _attest(self, command: Attest) -> None:
        await self.tenure.commit(command)
        self.tenure.replica.log.spread_commit()


@dataclass
class _Round:
    index: int
    command: Attest
    digest: Digest
    voters: tuple[PeerId, ...]
    judged: set[PeerId] = field(default_factory=set)
    is_backed: bool = False
    """Most of the voters, each on its own, hold what this replica holds."""


class Comparisons:
    """One replica's."""

    def __init__(
        self,
        replica: Replica,
        router: Router,
        environment: Environment,
        note: Callable[[PeerId, Lapse | None], None],
    ) -> None:
        self._replica = replica
        self._router = router
        self._environment = environment
        self._note = note
        self._me = router.directory.me.id
        self._rounds: dict[bytes, _Round] = {}
        self._heard: dict[PeerId, dict[int, Attestation]] = {}
        self._judged = Signal()
        self._next = Stretch()
        self._disputed: list[Stretch] = []
        self._struck_until: dict[PeerId, int] = {}
        """An honest peer needs one lost round to find out, so those logged by then do not count."""

    async def sweep(self) -> None:
        """Compares the next stretch and some random ones, or again those that were disputed."""
        if disputed := self._disputed:
            self._disputed = []
            await self.compare(disputed)
            return
        random = self._environment.random
        sampled = await self._replica.file.read(lambda tables: samples(tables, random))
        self._next = (await self._log([self._next, *sampled])).digest.sequel

    async def compare(self, stretches: list[Stretch]) -> None:
        """Returns if and when most replicas bear this one out. It has then caught up, too."""
        logged = await self._log(stretches)
        await self._judged.until(lambda: logged.is_backed)

    async def _log(self, stretches: list[Stretch]) -> _Round:
        nonce = self._environment.random.randbytes(16)
        await self._router.ask(self._replica.info.box.low, Attest(nonce, stretches))
        await self._judged.until(lambda: nonce in self._rounds)
        return self._rounds[nonce]

    def applied(self, index: int, command: Attest, digest: Digest) -> None:
        replica, me = self._replica, self._me
        this = _Round(index, command, digest, replica.state.membership.voters)
        _remember(self._rounds, command.nonce, this)
        common, proof = _hash(digest, ""), _hash(digest, me)
        mine = Attestation(replica.state.id, index, common, proof, replica.copied_from)
        _remember(self._heard.setdefault(me, {}), index, mine)
        if me in this.voters and self._judge(this):
            for voter in this.voters:
                if voter != me:
                    self._router.links.tell(voter, mine)
        self._judged.notify()

    def hear(self, sender: PeerId, attestation: Attestation) -> None:
        members = self._replica.log.membership[1].members
        self._heard = {peer: each for peer, each in self._heard.items() if peer in members}
        _remember(self._heard.setdefault(sender, {}), attestation.index, attestation)
        for this in self._rounds.values():
            if this.index == attestation.index and self._me in this.voters:
                self._judge(this)
                self._judged.notify()

    def _judge(self, this: _Round) -> bool:
        """Returns False if this replica is the odd one out."""
        heard = {v: a for v in this.voters if (a := self._heard.get(v, {}).get(this.index))}
        agreeing = {v: a for v, a in heard.items() if a.proof == _hash(this.digest, v)}
        if len(agreeing) == len(this.voters) or _is_majority(agreeing, this):
            this.is_backed, self._replica.copied_from = True, None
            for voter in heard:
                if voter != self._me and voter not in this.judged:
                    this.judged.add(voter)
                    self._report(voter, this, has_passed=voter in agreeing)
            return True
        others = {v: a for v, a in heard.items() if a.common != _hash(this.digest, "")}
        for common in dict.fromkeys(each.common for each in others.values()):
            if _is_majority({v: a for v, a in others.items() if a.common == common}, this):
                name = self._replica.file.name
                self._replica.fail(DamageError(f"{name}.sqlite differs from the other replicas"))
                return False
        if len(heard) == len(this.voters):
            zone = self._replica.state.id
            log.warning("the replicas of zone %s differ, and no majority can be trusted", zone)
        return True

    def _report(self, voter: PeerId, this: _Round, *, has_passed: bool) -> None:
        if has_passed:
            self._note(voter, None)
        elif this.index > self._struck_until.get(voter, 0):
            self._struck_until[voter] = self._replica.log.last.index
            self._disputed = this.command.stretches
            detail = f"it could not prove to hold the zone's data at log position {this.index}"
            self._note(voter, Lapse("data", detail))


def _is_majority(agreeing: dict[PeerId, Attestation], this: _Round) -> bool:
    sources = {each.copied_from or peer for peer, each in agreeing.items()}
    return 2 * len(sources) > len(this.voters)


def _hash(digest: Digest, peer: PeerId) -> bytes:
    hashed = Hash(SHA256())
    hashed.update(digest.value + peer.encode())
    return hashed.finalize()


def _remember(recent: dict[Any, Any], key: object, value: object) -> None:
    recent[key] = value
    if len(recent) > _REMEMBERED_ROUNDS:
        del recent[next(iter(recent))]
