"""A peer: puts its parts together, starts them, and passes each message to the part that it is for.

A message takes one of four ways:

- A client's request passes the `Gate`, which checks its token, and the `EntryPoint` routes it.
- A peer's request for a zone goes to the `Leadership` of that zone, if this peer has it.
- A peer's request for this peer itself goes to the method that `serves` it.
- A peer's message that needs no answer, such as Raft's or gossip, goes to `hear_peer`.
"""

import dataclasses
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import trio
from msgspec.structs import replace

from eventcloud.errors import InputError, ProtocolError, UnavailableError
from eventcloud.geometry.boxes import Box
from eventcloud.peers.access.certificates import shut_out_revoked
from eventcloud.peers.access.gate import Gate
from eventcloud.peers.access.revocation import LearnSettings
from eventcloud.peers.access.rights import ANY_RIGHT
from eventcloud.peers.clock import CloudClock
from eventcloud.peers.commits.service import OrderService
from eventcloud.peers.config import PeerConfig
from eventcloud.peers.control.audits.auditor import Auditor
from eventcloud.peers.control.audits.digests import Attestation, DigestService
from eventcloud.peers.control.audits.eviction import Accuse, EvictionService
from eventcloud.peers.control.elasticity.policy import Autoscaler
from eventcloud.peers.control.entry import ControlEntry
from eventcloud.peers.control.health import AskHealth, own_health
from eventcloud.peers.control.load.monitor import LoadMonitor
from eventcloud.peers.control.membership.joining import keep_one_zone
from eventcloud.peers.control.membership.leaving import LOOK_EVERY_S, BeginLeaving, boxes_naming
from eventcloud.peers.control.membership.merging import MergeService
from eventcloud.peers.control.membership.recovery import Recovery
from eventcloud.peers.control.placement.availability import record_presence
from eventcloud.peers.control.placement.reconciler import ReplicaReconciler
from eventcloud.peers.control.routing import Routing
from eventcloud.peers.control.settings_service import SettingsEntry, SettingsService
from eventcloud.peers.control.splitting.sampling import SampleZone, sample_zone
from eventcloud.peers.derived.fallback import FallbackService
from eventcloud.peers.derived.service import DerivedEventService
from eventcloud.peers.dispatch import handlers_of, serves
from eventcloud.peers.entry import EntryPoint
from eventcloud.peers.groups.coordinator import GroupCoordinator
from eventcloud.peers.identity import establish_identity, open_wal
from eventcloud.peers.overlay.directory import Directory
from eventcloud.peers.overlay.gossip import Gossip, GossipMessage, SpreadVerdicts
from eventcloud.peers.overlay.links import PeerLinks
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.query.backup import BackupEntry
from eventcloud.peers.query.copies import SegmentCopies
from eventcloud.peers.query.entry import QueryEntry
from eventcloud.peers.query.evaluator import Evaluator
from eventcloud.peers.query.local import LocalSources
from eventcloud.peers.query.segment_service import SegmentService
from eventcloud.peers.raft.log import Membership
from eventcloud.peers.raft.multiraft import MultiRaft, RaftBatch
from eventcloud.peers.retention.service import RetentionService
from eventcloud.peers.setup.entry import SetupEntry
from eventcloud.peers.setup.reports import BridgeReportService
from eventcloud.peers.spaces.claims import ClaimManager
from eventcloud.peers.spaces.entry import SpaceEntry
from eventcloud.peers.spaces.leases import LeaseExpirer
from eventcloud.peers.storage.disk import Disk
from eventcloud.peers.storage.log_schema import schema
from eventcloud.peers.storage.tables import ZoneState
from eventcloud.peers.storage.wal import WAL_FILE, Identity, WriteAheadLog
from eventcloud.peers.streams.entry import StreamEntry
from eventcloud.peers.streams.service import StreamService
from eventcloud.peers.subscriptions.entry import SubscriptionEntry
from eventcloud.peers.subscriptions.installer import SubscriptionInstaller
from eventcloud.peers.subscriptions.push import PushService
from eventcloud.peers.tracker import INTRODUCED_PEERS, stay_announced
from eventcloud.peers.transactions.service import TransactionService
from eventcloud.peers.windows.expectations import ExpectationService
from eventcloud.peers.windows.service import WatermarkService
from eventcloud.peers.zones.admission import DiskReport
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.peers.zones.local_reads import LocalReads, ReadIndexService
from eventcloud.peers.zones.lone import LoneZones
from eventcloud.peers.zones.replica import Replica
from eventcloud.peers.zones.replicas import ZONE_FILE, Replicas
from eventcloud.peers.zones.snapshots import SnapshotReceiver, send_snapshots
from eventcloud.waiting import background_tasks
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import Introduce, Introduction, News, PeerId, PeerInfo
from eventcloud.wire.messages.subscribing import PushNotifications
from eventcloud.wire.security.tls import revocations_of
from eventcloud.wire.transport.addresses import split_address
from eventcloud.wire.transport.connection import Connection, Target, accept_all
from eventcloud.wire.transport.network import Environment

log = logging.getLogger(__name__)

_LEADER_SERVICES = (
    OrderService,
    StreamService,
    SubscriptionInstaller,
    PushService,
    GroupCoordinator,
    WatermarkService,
    DerivedEventService,
    FallbackService,
    ClaimManager,
    LeaseExpirer,
    RetentionService,
    ReplicaReconciler,
    MergeService,
    SettingsService,
    BridgeReportService,
    DigestService,
    ReadIndexService,
    SegmentService,
)
_SAVE_AFTER_S = 0.5
_SAVE_EVERY_S = 600.0
_FAREWELL_S = 0.5


async def run_peer(
    disk: Disk,
    config: PeerConfig,
    environment: Environment | None = None,
    *,
    task_status: trio.TaskStatus["Peer"] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Runs a peer until it is cancelled, or until it has left the cloud, which deletes its data.

    It counts as started once a new peer leads a zone of its own, or a returning one has opened its
    replicas.
    """
    environment = environment or Environment()
    if not config.advertise and split_address(config.listen)[0] in ("0.0.0.0", "::"):
        raise InputError(f"others cannot dial {config.listen}: say where they can with --advertise")
    address, listener = await environment.network.listen(config.listen)
    async with listener:
        wal, was_reset = await open_wal(disk)
        try:
            may_found = config.create and not was_reset
            address = config.advertise or address
            identity = await establish_identity(wal, address, config, environment, may_found)
            identity = replace(identity, me=replace(identity.me, log_schema=len(schema())))
            async with background_tasks() as tasks:
                peer = Peer(disk, wal, identity, config, environment, tasks)
                await peer.start(listener)
                tasks.start_soon(peer.announce_readiness, task_status)
                await peer.wait_until_left()
        finally:
            wal.close()
    for name in sorted(await disk.run(disk.names), reverse=True):
        if name == WAL_FILE or name.startswith(ZONE_FILE):
            await disk.run(partial(disk.remove, name))


class Peer:
    """The parts of a running peer. Its connections call `answer` and `hear`."""

    def __init__(
        self,
        disk: Disk,
        wal: WriteAheadLog,
        identity: Identity,
        config: PeerConfig,
        environment: Environment,
        tasks: trio.Nursery,
    ) -> None:
        self.cloud = identity.cloud
        self._identity = identity
        self._wal = wal
        self._config = config
        self._tasks = tasks
        self._is_returning = False

        self.directory = Directory(identity.me, config.max_shortcuts)
        self._links = PeerLinks(
            self.cloud,
            self.directory,
            environment.network,
            tasks,
            self,
            identity.secret,
            environment.random,
        )
        self.router = Router(self.directory, self._links)
        self.router.locator.routing_policy = partial(Routing.current, self.directory)
        self.clock = CloudClock(self.router, environment, identity.time_ms)
        environment = self._environment = dataclasses.replace(
            environment, wall_clock=self.clock.now_s
        )
        self._gossip = Gossip(self.router, environment.random)
        self._raft = MultiRaft(
            identity.me.id,
            wal.logs,
            wal,
            self._links,
            environment.random,
            config.log_tail_bytes,
        )
        self._links.on_lost = self._lost_contact
        self._links.serve_client = self._serve
        sending = partial(send_snapshots, self.router, environment)
        self.replicas = Replicas(
            disk, wal, self._raft, self.router, self._begin_leadership, sending, tasks
        )
        self._lone = LoneZones(self.cloud, self.router, self.replicas, config.trackers, environment)
        self._snapshots = SnapshotReceiver(self.replicas)
        self.loads = LoadMonitor(self.router, self.replicas, environment, config.capacity)
        self.evictions = EvictionService(identity.secret, self.router, environment)
        self._auditor = Auditor(self.router, self.replicas, self.evictions, environment)
        self.replicas.on_applied = self._auditor.applied
        recovery = Recovery(self.router, self.replicas, environment)
        self._gate = Gate(self.router, environment)
        self._subscribers = SubscriptionEntry(self.router, self._gate)
        local_reads = LocalReads(self.router, self.replicas)
        self._copies = SegmentCopies(self.router, disk)
        sources = LocalSources(self.router, local_reads, self._copies)
        self._evaluator = Evaluator(self.router, sources, environment, config.allowed_hosts)
        self._entry = EntryPoint(
            StreamEntry(self.router, environment),
            self._subscribers,
            QueryEntry(self._evaluator),
            SpaceEntry(self.router),
            BackupEntry(self.router),
            SettingsEntry(self.router),
            SetupEntry(self.router, config.allowed_hosts),
            ControlEntry(self.router, recovery),
        )
        services = self.router.locator, self.clock, self._snapshots, self._lone, self.loads
        self._handlers = handlers_of(self, recovery, local_reads, *services)

    @property
    def me(self) -> PeerInfo:
        return self.directory.me

    def _begin_leadership(self, replica: Replica) -> Leadership:
        evaluating = TransactionService, ExpectationService
        services = *_LEADER_SERVICES, *(partial(s, evaluator=self._evaluator) for s in evaluating)
        return Leadership(replica, self.router, self._environment, self.clock, services)

    # Its life

    async def start(self, listener: trio.abc.Listener[trio.abc.Stream]) -> None:
        """Opens the replicas on disk, founds the cloud if it is to, and starts every service."""
        directory, tasks = self.directory, self._tasks
        tasks.start_soon(self._raft.run)
        directory.learn(self._identity.known)
        for verdict in self._identity.verdicts:
            directory.bar(verdict)
        self.evictions.raise_if_barred()
        await self.replicas.load()
        if self._identity.founding:
            await self._found()
        self._is_returning = self.replicas.has_any and not self._identity.founding
        services: list[Callable[[], Awaitable[None]]] = [
            partial(accept_all, listener, self._links.hello, self._serve),
            self.replicas.drop_obsolete,
            self.replicas.look_up_leaderless,
            self.replicas.watch_disk,
            self._lone.tell_positions,
            self._lone.review_withheld,
            self._snapshots.run,
            self._copies.run,
            self._gossip.run,
            self.clock.run,
            self._gate.run,
            partial(shut_out_revoked, self.router, self._environment),
            self.loads.run,
            self.evictions.run,
            self._auditor.run,
            self._save_what_it_knows,
            partial(record_presence, self.router, self._environment),
            partial(keep_one_zone, self.router, self.loads, self._environment),
        ]
        if fleet := self._config.fleet:
            services.append(Autoscaler(self.router, self.loads, fleet).run)
        for service in services:
            tasks.start_soon(service)
        for tracker in self._config.trackers:
            tasks.start_soon(stay_announced, tracker, directory, self._links, self._environment)

    async def announce_readiness(self, task_status: trio.TaskStatus["Peer"]) -> None:
        me, hosted = self.directory.me.id, self.directory.hosted
        if not self._is_returning:
            await self.directory.changed.until(
                lambda: any(zone.leader == zone.preferred_leader == me for zone in hosted.values())
            )
        task_status.started(self)

    async def wait_until_left(self) -> None:
        """Returns once the peer has been asked to leave, and no zone names it any more."""
        directory = self.directory
        await directory.changed.until(lambda: directory.me.leaving)
        boxes: list[Box] = []
        while True:
            with suppress(UnavailableError):
                asked = [*boxes, *self.replicas.boxes]
                if not (boxes := await boxes_naming(self.router, directory.me.id, asked)):
                    break
            await trio.sleep(LOOK_EVERY_S)
        log.info("left the cloud")
        await trio.sleep(_FAREWELL_S)  # for the answer to whoever asked for it

    async def _found(self) -> None:
        """Creates the first zone of a new cloud, which covers the whole space."""
        me = self.directory.me.id
        if not self.replicas.has_any:
            zone = self._environment.new_id(32)
            settings = replace(self._config.settings, revision=(1, me))
            await self.replicas.create(ZoneState(zone, (), 1, me, settings, Membership((me,))))
        await self._save()

    async def _save(self) -> None:
        directory = self.directory
        known = News(list(directory.zones.values()), list(directory.peers.values()))
        verdicts, time_ms = tuple(directory.barred.values()), self.clock.last_known_ms
        identity = replace(self._identity, me=directory.me, known=known, founding=False)
        await self._wal.save_identity(replace(identity, verdicts=verdicts, time_ms=time_ms))

    async def _save_what_it_knows(self) -> NoReturn:
        while True:
            revision = self.directory.revision
            await self._save()
            with trio.move_on_after(_SAVE_EVERY_S):
                await self.directory.changed.until(lambda: self.directory.revision != revision)  # noqa: B023
            await trio.sleep(_SAVE_AFTER_S)

    # Its messages

    def _lost_contact(self, peer: PeerId) -> None:
        self._raft.lost_contact(peer)
        self._gossip.lost_contact(peer)

    async def _serve(self, connection: Connection) -> None:
        try:
            await self._links.serve(connection)
        finally:
            self._entry.forget(connection)

    async def answer(
        self, connection: Connection, request: Request[Any], target: Target | None
    ) -> object:
        """Answers a request from a client or a peer. `target` is the zone it is for, if any."""
        if connection.remote.peer and connection.grant is None:
            if connection.remote.peer.id in self.directory.barred:
                raise UnavailableError("the cloud has barred this peer")
            return await self.answer_peer(request, target)
        answer = partial(self._answer_client, connection)
        return await self._gate.admit(connection.grant, request, answer)

    def _answer_client(self, connection: Connection, request: Request[Any]) -> Awaitable[object]:
        if isinstance(request, Introduce):
            return self._introduce(request)
        return self._entry.answer(connection, request)

    def hear(self, connection: Connection, message: Request[Any]) -> None:
        """Takes a message that needs no answer. An evicted peer's is only told its verdict."""
        if not connection.remote.peer or connection.grant:
            raise ProtocolError("a client may only make calls")
        if not (verdict := self.directory.barred.get(connection.remote.peer.id)):
            self.hear_peer(connection.remote.peer.id, message)
        elif isinstance(message, GossipMessage):
            connection.tell(SpreadVerdicts(verdict))

    async def answer_peer(self, request: Request[Any], target: Target | None) -> object:
        if target:
            reply = await self.replicas.serve(request, target)
            self.loads.meters[target].record(request, reply)
            return reply
        if type(request) not in self._handlers:
            raise ProtocolError(f"{type(request).__name__} must be sent to a zone")
        return await self._handlers[type(request)](request)

    def hear_peer(self, sender: PeerId, message: Request[Any]) -> None:
        match message:
            case RaftBatch():
                self._raft.receive(sender, message)
            case GossipMessage():
                self._gossip.hear(sender, message)
            case DiskReport():
                self.replicas.admission.hear(sender, message)
            case PushNotifications():
                self._subscribers.relay(message)
            case Attestation():
                self._auditor.hear_attestation(sender, message)
            case Accuse(finding):
                self._auditor.hear_finding(finding)
            case SpreadVerdicts(verdict):
                self.evictions.hear_verdict(sender, verdict)

    @serves(AskHealth)
    async def _health(self, _: AskHealth) -> object:
        return own_health(self.router, self.replicas, self._lone, self.loads, self.clock)

    @serves(SampleZone)
    async def _sample(self, request: SampleZone) -> object:
        return await sample_zone(self.replicas, self.loads, request)

    @serves(Introduce, rights=ANY_RIGHT)
    async def _introduce(self, _: Introduce) -> Introduction:
        directory, revocations = self.directory, revocations_of(self._environment.network)
        peers = [
            peer
            for peer in directory.peers.values()
            if peer.id not in directory.barred
            and not revocations.refusal(peer.certificate, peer.id)
        ]
        peers.sort(key=lambda peer: not self._links.is_up(peer.id))
        limits = directory.settings.limits
        return Introduction(
            self.cloud, peers[:INTRODUCED_PEERS], limits, revoked=revocations.entries
        )

    @serves(LearnSettings)
    async def _learn_settings(self, request: LearnSettings) -> None:
        self.directory.learn_settings(request.settings)

    @serves(BeginLeaving)
    async def _begin_leaving(self, _: BeginLeaving) -> list[Box]:
        if not self.directory.me.leaving:
            self.directory.announce(replace(self.directory.me, leaving=True))
        named = self.directory.naming(self.directory.me.id)
        return [*self.replicas.boxes, *(zone.box for zone in named)]
