"""Eviction: turns accusations into a verdict, and has the whole cloud bar the accused.

An accuser sends its signed finding to the zone's voters. Whoever holds enough of them has a
verdict, and sends it to each peer whose gossip shows that it lacks it. Nobody takes a verdict on
trust: it checks the signatures, and that the accusers are that zone's voters. Once the zone has
changed that cannot be done, so a latecomer follows the majority of the peers that it hears from.

A peer that is accused knows whether that is true, so it accuses its accuser in return. Whoever
falsely accuses both other replicas has thus made two accusers, while a cheat that is caught and
protests is only one. The exception is a request said to be dropped, which the accuser's own bad
link may have lost.
"""

import logging
from contextlib import suppress
from typing import NoReturn

import trio
from msgspec.structs import replace

from eventcloud.errors import Error, UnavailableError
from eventcloud.peers.control.audits.findings import are_enough_accusers, is_genuine, signed
from eventcloud.peers.control.audits.policy import Audit
from eventcloud.peers.overlay.gossip import SpreadVerdicts
from eventcloud.peers.overlay.router import PATIENCE_S, Router
from eventcloud.waiting import Signal
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, ZoneId, ZoneInfo
from eventcloud.wire.messages.verdicts import Finding, Offence, Verdict
from eventcloud.wire.transport.network import Environment

log = logging.getLogger(__name__)

_MOST_CLAIMS = 16
"""How many unproven verdicts are remembered from each peer that sends them."""


class BarredError(Error):
    """The cloud has barred this very peer."""


class Accuse(Request[None], frozen=True):
    """Carries a finding to one of its zone's voters."""

    tag = "Accuse"
    finding: Finding


class EvictionService:
    """Collects findings and verdicts, and bars the peers that they prove to have cheated."""

    def __init__(self, secret: bytes, router: Router, environment: Environment) -> None:
        self._secret = secret
        self._router = router
        self._directory = router.directory
        self._environment = environment
        self._findings: dict[tuple[ZoneId, PeerId, PeerId], Finding] = {}
        """By zone, accused and accuser, who are both voters in a zone that is here."""
        self._claims: dict[PeerId, dict[PeerId, None]] = {}
        """Whom each peer has said to be barred."""
        self._unverified: dict[PeerId, Verdict] = {}
        """By sender, the latest verdict whose zone has to be looked up."""
        self._changed = Signal()

    def finding(self, accused: PeerId, zone: ZoneInfo, offence: Offence, detail: str) -> Finding:
        """A finding against a peer, signed by this one."""
        me, now_ms = self._directory.me.id, self._environment.now_ms()
        finding = Finding(accused, me, zone.id, offence, detail, now_ms)
        return signed(finding, self._router.links.cloud, self._secret)

    def accuse(self, accused: PeerId, zone: ZoneInfo, offence: Offence, detail: str) -> None:
        """Sends a finding against a peer to all the zone's voters, this one included."""
        if (zone.id, accused, self._directory.me.id) not in self._findings:
            log.warning("accuses peer %s in zone %s: %s", accused, zone.id, detail)
        accusation = Accuse(self.finding(accused, zone, offence, detail))
        for voter in zone.replicas:
            self._router.links.tell(voter, accusation)

    def hear_finding(self, finding: Finding) -> None:
        """Keeps a valid finding.

        It may complete a verdict or, if it is against this peer, be denied.
        """
        zone, me = self._directory.hosted.get(finding.zone), self._directory.me.id
        if not (zone and self._is_valid(finding, zone)):
            return
        key = zone.id, finding.accused, finding.accuser
        if key in self._findings and self._findings[key].time_ms >= finding.time_ms:
            return
        self._findings = {k: each for k, each in self._findings.items() if self._is_fresh(each)}
        is_first, self._findings[key] = key not in self._findings, finding
        is_deniable = finding.offence != "forwarding"
        if finding.accused != me:
            if finding.accuser != me:  # so that the accused can answer
                self._router.links.tell(finding.accused, Accuse(finding))
            self._try_verdict(finding.accused, zone)
        elif is_first and is_deniable and (zone.id, finding.accuser, me) not in self._findings:
            self.accuse(finding.accuser, zone, "slander", "it accused this peer falsely")

    def hear_verdict(self, sender: PeerId, verdict: Verdict) -> None:
        """Bars the accused if the verdict is proven, or most nearby peers have sent it too."""
        if verdict.accused in self._directory.barred:
            return
        peers = self._directory.peers
        self._claims = {peer: each for peer, each in self._claims.items() if peer in peers}
        claims = [*self._claims.get(sender, ()), verdict.accused]
        self._claims[sender] = dict.fromkeys(claims[-_MOST_CLAIMS:])
        if proven := self._proven(verdict):
            self._bar(proven)
        elif self._is_believed_by_most(verdict.accused):
            self._bar(verdict)
        elif verdict.zone not in self._directory.hosted:
            self._unverified[sender] = verdict
            self._changed.notify()

    async def run(self) -> NoReturn:
        """Looks up the zones of unverified verdicts.

        Raises `BarredError` if this peer is barred.
        """
        me, barred = self._directory.me.id, self._directory.barred
        while True:
            self.raise_if_barred()
            await self._changed.until(lambda: self._unverified or me in barred)
            if self._unverified:
                verdict = self._unverified.pop(next(iter(self._unverified)))
                with trio.move_on_after(PATIENCE_S), suppress(UnavailableError):
                    await self._router.find(verdict.corner)
                if proven := self._proven(verdict):
                    self._bar(proven)

    def raise_if_barred(self) -> None:
        if verdict := self._directory.barred.get(self._directory.me.id):
            raise BarredError(
                f"the cloud has barred this peer ({_reasons(verdict)}); "
                "to join as a new peer, start it with an empty data folder"
                + (" and a new certificate" if self._directory.me.certificate else "")
            )

    def _is_valid(self, finding: Finding, zone: ZoneInfo) -> bool:
        """Whether a finding is recent, truly signed, and between two voters of the zone."""
        parties = {finding.accused, finding.accuser} - self._directory.barred.keys()
        are_both_voters = finding.zone == zone.id and len(parties.intersection(zone.replicas)) == 2
        cloud, key = self._router.links.cloud, self._directory.keys.get(finding.accuser, b"")
        return are_both_voters and self._is_fresh(finding) and is_genuine(finding, cloud, key)

    def _is_fresh(self, finding: Finding) -> bool:
        audit, age_ms = Audit.current(self._directory), self._environment.now_ms() - finding.time_ms
        return audit is not None and abs(age_ms) < 1000 * audit.memory_s

    def _try_verdict(self, accused: PeerId, zone: ZoneInfo) -> None:
        findings = tuple(f for key, f in self._findings.items() if key[:2] == (zone.id, accused))
        address = known.address if (known := self._directory.peers.get(accused)) else ""
        if verdict := self._proven(Verdict(accused, address, zone.id, zone.box.low, findings)):
            # To all at once, while they still know the accused as one of this zone's voters.
            for peer in self._directory.peers:
                if peer != self._directory.me.id:
                    self._router.links.tell(peer, SpreadVerdicts(verdict))
            self._bar(verdict)

    def _proven(self, verdict: Verdict) -> Verdict | None:
        """The verdict with just its sound findings, if they are enough."""
        if not (zone := self._directory.zones.get(verdict.zone)):
            return None
        sound = {
            each.accuser: each
            for each in verdict.findings
            if each.accused == verdict.accused and self._is_valid(each, zone)
        }
        is_proven = are_enough_accusers(verdict.accused, sound, zone.replicas)
        return replace(verdict, findings=tuple(sound.values())) if is_proven else None

    def _is_believed_by_most(self, accused: PeerId) -> bool:
        """Whether most nearby peers bar the accused.

        The silent count as against, or two cheats could sway a peer that is cut off.
        """
        directory = self._directory
        around = {peer for zone in directory.nearby() for peer in zone.replicas}
        claimants = [peer for peer, claims in self._claims.items() if accused in claims]
        around -= {directory.me.id, *directory.barred}
        return are_enough_accusers(accused, claimants, around)

    def _bar(self, verdict: Verdict) -> None:
        log.warning("peer %s is barred: %s", verdict.accused, _reasons(verdict))
        self._directory.bar(verdict)
        self._router.links.disconnect(verdict.accused)
        self._changed.notify()


def _reasons(verdict: Verdict) -> str:
    return "; ".join(f"peer {each.accuser} found {each.detail!r}" for each in verdict.findings)
