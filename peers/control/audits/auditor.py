"""Schedules this peer's checks of the other replicas of its zones, and counts their failures.

Each kind of check of each replica comes at random times, about once a period. One that fails is
made again at once, and then more often. All checks of a peer that somebody else has accused are
made at once too. A check that is disturbed, by an error, a timeout or a change of leader, counts
for nothing.
"""

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import trio

from eventcloud.errors import Error
from eventcloud.peers.access.internal import is_internal, may_be_internal
from eventcloud.peers.commits.commands import Prepare
from eventcloud.peers.control.audits import routing_probes, spot_checks
from eventcloud.peers.control.audits.digests import Attestation, Comparisons
from eventcloud.peers.control.audits.eviction import EvictionService
from eventcloud.peers.control.audits.policy import Audit, FailedCheck
from eventcloud.peers.control.audits.probes import ProbeEvent, names_within
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.quads.commands import Index
from eventcloud.peers.storage.digests import Attest
from eventcloud.peers.storage.operations import Later
from eventcloud.peers.streams.commands import LogAppends
from eventcloud.peers.subscriptions.commands import Deliver
from eventcloud.peers.transactions.commands import CommitTransaction
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.peers.zones.replica import Replica
from eventcloud.peers.zones.replicas import Replicas
from eventcloud.waiting import nap, task_group
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, PeerInfo, RedirectError
from eventcloud.wire.messages.publishing import StreamRequest
from eventcloud.wire.messages.verdicts import Finding
from eventcloud.wire.transport.network import Environment

log = logging.getLogger(__name__)

_POLL_S = 1.0
_LONGEST_STEP_S = 6.0
_MIN_VOTERS = 3
_SUSPECT_PERIOD_SHARE = 0.2
_EARLY_SWEEPS = 3
_SWEEP = "digests", ""

_Key = tuple[str, PeerId]
"""A kind of check, and the peer that it concerns."""
_Check = Callable[[], Awaitable[FailedCheck | None]]
"""Returns None if the peer passed. Raises an `Error` if nothing can be concluded."""


@dataclass
class _CheckState:
    """When one kind of check of one peer is next due, and its recent failures."""

    wait_share: float
    """How much of the period it waits. It is random, so that nobody can prepare for a check."""
    checked_at: float = field(default_factory=trio.current_time)
    is_running: bool = False
    failures: list[tuple[float, FailedCheck]] = field(default_factory=list)


@dataclass
class Auditor:
    """Runs the audits of all the zones that have a replica on this peer."""

    router: Router
    replicas: Replicas
    evictions: EvictionService
    environment: Environment
    _auditors: dict[Replica, "_ReplicaAuditor"] = field(default_factory=dict, init=False)
    _tasks: trio.Nursery | None = field(default=None, init=False)

    def applied(self, replica: Replica, index: int, command: Request[Any], result: object) -> None:
        """Told of each command that a replica here has applied, and of its result."""
        auditor = self._auditor_of(replica)
        auditor.applied(command)
        if self._tasks and isinstance(command, Attest) and isinstance(result, Later):
            self._tasks.start_soon(auditor.comparisons.attest, index, command, result)

    def hear_attestation(self, sender: PeerId, attestation: Attestation) -> None:
        if replica := self.replicas.get(attestation.zone):
            self._auditor_of(replica).comparisons.hear(sender, attestation)

    def hear_finding(self, finding: Finding) -> None:
        """Passes an accusation on to the eviction service, and checks the accused itself soon."""
        self.evictions.hear_finding(finding)
        if replica := self.replicas.get(finding.zone):
            self._auditor_of(replica).check_soon(finding.accused)

    async def run(self) -> None:
        async with task_group() as tasks:
            tasks.start_soon(self._watch_for_copies, tasks)
            self._tasks = tasks
            try:
                while True:
                    await nap(_POLL_S)
                    self._begin_what_is_due(tasks)
            finally:
                self._tasks = None

    async def _watch_for_copies(self, tasks: trio.Nursery) -> NoReturn:
        """Starts checks as soon as a replica arrives, while a new cloud's zones are still small."""
        while True:
            await self.router.directory.changed.wait()
            if any(replica.copied_from for replica in self.replicas.all()):
                self._begin_what_is_due(tasks)

    def _begin_what_is_due(self, tasks: trio.Nursery) -> None:
        self._auditors = {each: self._auditor_of(each) for each in self.replicas.all()}
        if audit := Audit.current(self.router.directory):
            for auditor in self._auditors.values():
                auditor.begin_what_is_due(audit, tasks)

    def _auditor_of(self, replica: Replica) -> "_ReplicaAuditor":
        if replica not in self._auditors:
            self._auditors[replica] = _ReplicaAuditor(self, replica)
        return self._auditors[replica]


class _ReplicaAuditor:
    """Runs the audits of one zone, against the replica of it that is here."""

    def __init__(self, auditor: Auditor, replica: Replica) -> None:
        self._random = auditor.environment.random
        self.comparisons = Comparisons(replica, auditor.router, self._random, self._compared)
        self._auditor = auditor
        self._replica = replica
        self._directory = auditor.router.directory
        self._links = auditor.router.links
        self._states = defaultdict[_Key, _CheckState](lambda: _CheckState(self._random.random()))
        self._probe: ProbeEvent | None = None
        self._has_traffic = False
        """Since the last probe event. An idle zone is sent none, as each stays in its history."""
        self._next_extra_check_at: dict[PeerId, float] = {}
        self._early_sweeps = _EARLY_SWEEPS

    def applied(self, command: Request[Any]) -> None:
        self._has_traffic = self._has_traffic or _is_traffic(command)
        if self._probe:
            self._probe.applied(command)

    def check_soon(self, other: PeerId) -> None:
        """Makes every check of that peer due now.

        At most once a period, since anyone may accuse.
        """
        audit, now = Audit.current(self._directory), trio.current_time()
        is_due = audit and now >= self._next_extra_check_at.get(other, now)
        if audit and is_due and other in self._replica.info.replicas:
            self._next_extra_check_at[other], self._has_traffic = now + audit.every_s, True
            for (_, suspect), state in self._states.items():
                if suspect == other:
                    state.wait_share = 0

    def begin_what_is_due(self, audit: Audit, tasks: trio.Nursery) -> None:
        """Starts each check whose time has come, if this replica is one of at least three
        voters."""
        zone = self._replica.info
        for key in [key for key in self._states if key[1] not in ("", *zone.replicas)]:
            del self._states[key]
        can_audit = self._directory.me.id in zone.replicas and len(zone.replicas) >= _MIN_VOTERS
        if can_audit and zone.leader and not zone.frozen:
            self._sweep_early_if_copied()
            for key, check in self._checks(audit).items():
                state = self._states[key]
                waited_s = trio.current_time() - state.checked_at
                if not state.is_running and waited_s >= state.wait_share * audit.every_s:
                    state.is_running = True
                    tasks.start_soon(self._run_check, key, state, check, audit)

    def _sweep_early_if_copied(self) -> None:
        """Has a replica that came as a snapshot compared while the others are all still there."""
        is_unbegun = self._replica.copied_from and self.comparisons.is_at_start
        if is_unbegun and self._early_sweeps and not self._states[_SWEEP].is_running:
            self._early_sweeps -= 1
            self._states[_SWEEP].wait_share = 0

    def _checks(self, audit: Audit) -> dict[_Key, _Check]:
        """The checks that can be made now."""
        zone, links = self._replica.info, self._links
        checks: dict[_Key, _Check] = {_SWEEP: self.comparisons.sweep}
        for other in filter(None, map(self._directory.peers.get, zone.replicas)):
            if other.id == self._directory.me.id or not links.is_up(other.id):
                continue
            checks["routing", other.id] = partial(self._probe_routing, other, audit)
            if other.id == zone.leader:
                asked = self._replica, other.id, links, self.comparisons, self._random
                checks["answers", other.id] = partial(spot_checks.check_leader, *asked)
                probing = self._states.get(("probe", other.id))
                if self._has_traffic or (probing and probing.failures):
                    checks["probe", other.id] = partial(self._send_probe, other, audit)
        return checks

    async def _run_check(self, key: _Key, state: _CheckState, check: _Check, audit: Audit) -> None:
        """Makes one check, records its result unless it was disturbed, and picks its next time."""
        before = self._leadership_state()
        pace = _SUSPECT_PERIOD_SHARE if state.failures else 1
        state.wait_share = pace * self._random.uniform(0.5, 1.5)
        try:
            with trio.move_on_after(_LONGEST_STEP_S * audit.patience):
                failure = await check()
                if self._leadership_state() == before:
                    self._record(key, failure)
        except Error as error:
            log.debug("an audit of zone %s came to nothing: %r", self._replica.info.id, error)
        except Exception:  # it reads copies and answers that may be bad in any way at all
            log.exception("an audit of zone %s failed", self._replica.info.id)
        state.is_running, state.checked_at = False, trio.current_time()

    def _leadership_state(self) -> object:
        """What must stay the same throughout a check, for its result to count."""
        replica = self._auditor.replicas.get(self._replica.state.id)
        return replica and (replica, replica.log.term, replica.log.leader, replica.state.epoch)

    async def _probe_routing(self, other: PeerInfo, audit: Audit) -> FailedCheck | None:
        for replica in self._auditor.replicas.all():
            if isinstance(leadership := replica.leadership, Leadership) and not replica.info.frozen:
                return await routing_probes.check_forwarding(leadership, other, audit.patience)
        raise RedirectError

    async def _send_probe(self, leader: PeerInfo, audit: Audit) -> FailedCheck | None:
        self._has_traffic = False
        names = names_within(self._replica.info.box, self._directory.me.id)
        if names is None or self._probe:
            raise RedirectError
        self._probe = ProbeEvent(names, self._replica, self._auditor.environment)
        try:
            return await self._probe.send(leader, self._links, self.comparisons, audit.patience)
        finally:
            self._probe = None

    def _compared(self, other: PeerId, failure: FailedCheck | None) -> None:
        self._record(("digests", other), failure)
        if failure:
            self._states[_SWEEP].wait_share = 0

    def _record(self, key: _Key, failure: FailedCheck | None) -> None:
        """Records a check's result, and accuses the peer if it has now failed enough of them."""
        audit, state, now = Audit.current(self._directory), self._states[key], trio.current_time()
        if audit is None:
            return
        recent = [(at, each) for at, each in state.failures if now - at < audit.memory_s]
        if failure is None:
            forgiven = next((each for each in recent if each[1].is_silence), None)
            state.failures = [each for each in recent if each is not forgiven]
            return
        zone, state.failures = self._replica.info, [*recent, (now, failure)]
        log.info("peer %s failed a check in zone %s: %s", key[1], zone.id, failure.detail)
        if audit.is_enough([each for _, each in state.failures]):
            detail = f"{failure.detail}; it failed {len(state.failures)} such checks"
            self._auditor.evictions.accuse(key[1], zone, failure.offence, detail)
        else:
            state.wait_share = 0


def _is_traffic(command: Request[Any]) -> bool:
    """Whether a command is a client's doing, rather than a probe's or housekeeping."""
    match command:
        case StreamRequest(source=source) | CommitTransaction(source):
            return not is_internal(source)
        case LogAppends(appends):
            return any(not is_internal(append.source) for append in appends)
        case Deliver(runs):
            return any(not is_internal(source) for some in runs.values() for source, _ in some)
        case Prepare(rows=batch) | Index(batch):
            return bool(batch) and not may_be_internal(batch)
    return False
