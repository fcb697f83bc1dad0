"""Decides when a peer makes which check of which fellow, and keeps count of the lapses.

A check that fails is made again at once, and so is one that another witness has testified to.
It then comes more often. A check that is disturbed, by an error, a timeout or a change of owner,
counts for nothing.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import trio

from eventcloud.errors import Error
from eventcloud.peers.control.audits import routing_probes, spot_checks
from eventcloud.peers.control.audits.digests import Attestation, Comparisons
from eventcloud.peers.control.audits.eviction import EvictionService
from eventcloud.peers.control.audits.policy import Audit, Lapse
from eventcloud.peers.control.audits.probes import Probe, names_within
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.quads.commands import Index
from eventcloud.peers.storage.digests import Attest, Digest
from eventcloud.peers.subscriptions.commands import Deliver
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.peers.zones.replica import Replica
from eventcloud.peers.zones.replicas import Replicas
from eventcloud.waiting import nap, task_group
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, PeerInfo, RedirectError
from eventcloud.wire.messages.probes import PROBE_NAME, PROBE_TERM
from eventcloud.wire.messages.publishing import StreamRequest
from eventcloud.wire.messages.verdicts import Finding
from eventcloud.wire.transport.network import Environment

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 1.0
_LONGEST_STEP_S = 6.0
_SMALLEST_JURY = 3
_UNDER_SUSPICION = 0.2
_HASTY_SWEEPS = 3
_SWEEP = "digests", ""

_Check = Callable[[], Awaitable[Lapse | None]]


@dataclass
class _Case:
    """One kind of check, of one fellow."""

    share: float
    """How much of the period it waits. It is random, so that nobody can prepare for a check."""
    checked_at: float = field(default_factory=trio.current_time)
    is_open: bool = False
    lapses: list[tuple[float, Lapse]] = field(default_factory=list)


class Auditor:
    def __init__(
        self,
        router: Router,
        replicas: Replicas,
        evictions: EvictionService,
        environment: Environment,
    ) -> None:
        self.router = router
        self.replicas = replicas
        self.evictions = evictions
        self.environment = environment
        self._examiners: dict[Replica, _Examiner] = {}

    def applied(self, replica: Replica, index: int, command: Request[Any], result: object) -> None:
        self._examiner(replica).applied(index, command, result)

    def hear_attestation(self, sender: PeerId, attestation: Attestation) -> None:
        if replica := self.replicas.get(attestation.zone):
            self._examiner(replica).comparisons.hear(sender, attestation)

    def hear_finding(self, finding: Finding) -> None:
        self.evictions.hear_finding(finding)
        if replica := self.replicas.get(finding.zone):
            self._examiner(replica).look_into(finding.accused)

    async def run(self) -> None:
        async with task_group() as tasks:
            tasks.start_soon(self._watch_for_copies, tasks)
            while True:
                await nap(_LOOK_EVERY_S)
                self._begin_what_is_due(tasks)

    async def _watch_for_copies(self, tasks: trio.Nursery) -> NoReturn:
        """A new cloud's are best borne out before its zones fill up."""
        while True:
            await self.router.directory.changed.wait()
            if any(replica.copied_from for replica in self.replicas.all()):
                self._begin_what_is_due(tasks)

    def _begin_what_is_due(self, tasks: trio.Nursery) -> None:
        self._examiners = {each: self._examiner(each) for each in self.replicas.all()}
        if audit := Audit.current(self.router.directory):
            for examiner in self._examiners.values():
                examiner.begin_what_is_due(audit, tasks)

    def _examiner(self, replica: Replica) -> "_Examiner":
        if replica not in self._examiners:
            self._examiners[replica] = _Examiner(self, replica)
        return self._examiners[replica]


class _Examiner:
    """For one replica."""

    def __init__(self, auditor: Auditor, replica: Replica) -> None:
        self.comparisons = Comparisons(replica, auditor.router, auditor.environment, self._compared)
        self._auditor = auditor
        self._replica = replica
        self._directory = auditor.router.directory
        self._random = auditor.environment.random
        self._cases: dict[tuple[str, PeerId], _Case] = {}
        self._probe: Probe | None = None
        self._has_traffic = False
        """Since the last probe. An idle zone is spared them, as each stays in its history."""
        self._looked_into: dict[PeerId, float] = {}
        self._hasty_sweeps = _HASTY_SWEEPS

    def applied(self, index: int, command: Request[Any], result: object) -> None:
        if isinstance(command, Attest) and isinstance(result, Digest):
            self.comparisons.applied(index, command, result)
        self._has_traffic = self._has_traffic or _is_traffic(command)
        if self._probe:
            self._probe.applied(command)

    def look_into(self, fellow: PeerId) -> None:
        """At most once a period, since anyone may accuse."""
        audit, now = Audit.current(self._directory), trio.current_time()
        is_due = audit and now >= self._looked_into.get(fellow, now)
        if audit and is_due and fellow in self._replica.info.replicas:
            self._looked_into[fellow], self._has_traffic = now + audit.every_s, True
            for (_, suspect), case in self._cases.items():
                if suspect == fellow:
                    case.share = 0

    def begin_what_is_due(self, audit: Audit, tasks: trio.Nursery) -> None:
        zone = self._replica.info
        self._cases = {key: c for key, c in self._cases.items() if key[1] in ("", *zone.replicas)}
        is_juror = self._directory.me.id in zone.replicas and len(zone.replicas) >= _SMALLEST_JURY
        if is_juror and zone.leader and not zone.frozen:
            self._hasten_if_a_copy()
            for key, check in self._checks(audit).items():
                case = self._case(key)
                waited_s = trio.current_time() - case.checked_at
                if not case.is_open and waited_s >= case.share * audit.every_s:
                    case.is_open = True
                    tasks.start_soon(self._make, key, case, check, audit)

    def _hasten_if_a_copy(self) -> None:
        """So that it is borne out while all are still there. A large one has to take its time."""
        is_unbegun = self._replica.copied_from and self.comparisons.is_at_start
        if is_unbegun and self._hasty_sweeps and not self._case(_SWEEP).is_open:
            self._hasty_sweeps -= 1
            self._case(_SWEEP).share = 0

    def _checks(self, audit: Audit) -> dict[tuple[str, PeerId], _Check]:
        zone, links = self._replica.info, self._auditor.router.links
        checks: dict[tuple[str, PeerId], _Check] = {_SWEEP: self.comparisons.sweep}
        for fellow in filter(None, map(self._directory.peers.get, zone.replicas)):
            if fellow.id == self._directory.me.id or not links.is_up(fellow.id):
                continue
            checks["errands", fellow.id] = partial(self._send_on_errands, fellow, audit)
            if fellow.id == zone.leader:
                checks["answers", fellow.id] = partial(self._spot_check, fellow)
                probing = self._cases.get(("probe", fellow.id))
                if self._has_traffic or (probing and probing.lapses):
                    checks["probe", fellow.id] = partial(self._send_probe, fellow, audit)
        return checks

    async def _make(
        self, key: tuple[str, PeerId], case: _Case, check: _Check, audit: Audit
    ) -> None:
        before = self._standing()
        case.share = self._random.uniform(0.5, 1.5) * (_UNDER_SUSPICION if case.lapses else 1)
        try:
            with trio.move_on_after(_LONGEST_STEP_S * audit.patience):
                lapse = await check()
                if self._standing() == before:
                    self._note(key, lapse)
        except Error as error:
            log.debug("an audit of zone %s came to nothing: %r", self._replica.info.id, error)
        except Exception:  # it reads copies and answers that may be bad in any way at all
            log.exception("an audit of zone %s failed", self._replica.info.id)
        case.is_open, case.checked_at = False, trio.current_time()

    def _standing(self) -> object:
        replica = self._auditor.replicas.get(self._replica.state.id)
        return replica and (replica, replica.log.term, replica.log.leader, replica.state.epoch)

    async def _send_on_errands(self, fellow: PeerInfo, audit: Audit) -> Lapse | None:
        for replica in self._auditor.replicas.all():
            if isinstance(replica.leadership, Leadership) and not replica.info.frozen:
                return await routing_probes.check_forwarding(
                    replica.leadership, fellow, audit.patience
                )
        raise RedirectError

    async def _spot_check(self, leader: PeerInfo) -> Lapse | None:
        links, replica = self._auditor.router.links, self._replica
        return await spot_checks.check_leader(
            replica, leader.id, links, self.comparisons, self._random
        )

    async def _send_probe(self, leader: PeerInfo, audit: Audit) -> Lapse | None:
        self._has_traffic = False
        names = names_within(self._replica.info.box, self._directory.me.id)
        if names is None or self._probe:
            raise RedirectError
        self._probe = Probe(names, self._replica, self._auditor.environment, audit.patience)
        try:
            return await self._probe.send(leader, self._auditor.router.links, self.comparisons)
        finally:
            self._probe = None

    def _compared(self, fellow: PeerId, lapse: Lapse | None) -> None:
        self._note(("digests", fellow), lapse)
        if lapse:
            self._case(_SWEEP).share = 0

    def _note(self, key: tuple[str, PeerId], lapse: Lapse | None) -> None:
        audit, case, now = Audit.current(self._directory), self._case(key), trio.current_time()
        if audit is None:
            return
        recent = [(at, each) for at, each in case.lapses if now - at < audit.memory_s]
        if lapse is None:
            forgiven = next((each for each in recent if each[1].is_silence), None)
            case.lapses = [each for each in recent if each is not forgiven]
            return
        zone, case.lapses = self._replica.info, [*recent, (now, lapse)]
        log.info("peer %s failed a check in zone %s: %s", key[1], zone.id, lapse.detail)
        if audit.is_enough([each for _, each in case.lapses]):
            detail = f"{lapse.detail}; it failed {len(case.lapses)} such checks"
            self._auditor.evictions.testify(key[1], zone, lapse.offence, detail)
        else:
            case.share = 0

    def _case(self, key: tuple[str, PeerId]) -> _Case:
        return self._cases.get(key) or self._cases.setdefault(key, _Case(self._random.random()))


def _is_traffic(command: Request[Any]) -> bool:
    if isinstance(command, StreamRequest | Deliver):
        return not command.source.startswith(PROBE_NAME)
    return isinstance(command, Index) and PROBE_TERM.encode() not in command.batch
