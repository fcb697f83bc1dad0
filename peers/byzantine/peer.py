"""A Byzantine peer: puts its parts together, and passes each message to the part that it is for."""

import logging
from collections import Counter
from functools import partial
from typing import Any, NoReturn

import trio

from eventcloud.errors import DamageError, InputError, ProtocolError, UnavailableError
from eventcloud.peers.byzantine.agreement.messages import Ballot, Proposal, RelayedRequest
from eventcloud.peers.byzantine.agreement.roster import LEFT, Roster
from eventcloud.peers.byzantine.answers import Answers
from eventcloud.peers.byzantine.clients import ClientService
from eventcloud.peers.byzantine.commands import (
    ChainPosition,
    FetchBlocks,
    Offer,
    Probe,
    Probed,
    ReadCheckpoint,
    ReadZone,
)
from eventcloud.peers.byzantine.execution import TABLES_FILE, Execution
from eventcloud.peers.byzantine.journal import Journal, ReplicaIdentity
from eventcloud.peers.byzantine.links import Links, caller_of
from eventcloud.peers.byzantine.log import ByzantineLog
from eventcloud.peers.byzantine.machine.operating import shown_id
from eventcloud.peers.byzantine.pushing import Pusher
from eventcloud.peers.byzantine.reporting import keep_reporting
from eventcloud.peers.byzantine.zones.reading import ZoneReader
from eventcloud.peers.byzantine.zones.receiving import Receiver
from eventcloud.peers.byzantine.zones.sending import Sender
from eventcloud.peers.byzantine.zones.working import run_tasks
from eventcloud.peers.config import PeerConfig
from eventcloud.peers.control.audits.eviction import BarredError
from eventcloud.peers.storage.disk import Disk
from eventcloud.peers.storage.wal import CHAIN_FILE, WAL_FILE
from eventcloud.waiting import background_tasks, nap
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, PeerInfo
from eventcloud.wire.transport.addresses import split_address
from eventcloud.wire.transport.connection import Connection, Target, accept_all
from eventcloud.wire.transport.network import Environment

log = logging.getLogger(__name__)


async def run_byzantine_peer(
    disk: Disk,
    config: PeerConfig,
    environment: Environment,
    *,
    task_status: trio.TaskStatus["ByzantinePeer"] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Runs a peer until it is cancelled, or until it has left the cloud, which deletes its data.

    It counts as started once it listens. The cloud serves once 2f+1 of its members do.
    """
    credentials = environment.credentials
    assert credentials is not None
    if not credentials.grant.is_replica:
        raise InputError(
            "each peer of a Byzantine cloud needs keys of its own: a folder peer-N that "
            "`keys init` made, or one from `keys peer`"
        )
    if not config.advertise and split_address(config.listen)[0] in ("0.0.0.0", "::"):
        raise InputError(f"others cannot dial {config.listen}: say where they can with --advertise")
    if WAL_FILE in await disk.run(disk.names):
        raise InputError("the folder is of an ordinary cloud, and these keys of a Byzantine one")
    address, listener = await environment.network.listen(config.listen)
    async with listener:
        journal = await _open_journal(disk)
        try:
            identity = journal.identity or ReplicaIdentity(
                credentials.grant.id, environment.new_id(), []
            )
            if identity.id != credentials.grant.id:
                raise InputError(
                    f"the folder belongs to peer {shown_id(identity.id)}, with other keys"
                )
            await journal.save_identity(identity)
            async with background_tasks() as tasks:
                where = config.advertise or address
                peer = ByzantinePeer(disk, journal, identity, where, config, environment, tasks)
                await peer.start(listener)
                task_status.started(peer)
                await peer.wait_until_left()
        finally:
            journal.close()
    for name in TABLES_FILE, CHAIN_FILE:
        await disk.run(partial(disk.remove, name))


async def _open_journal(disk: Disk) -> Journal:
    try:
        return await Journal.open(disk)
    except DamageError as error:
        log.error("%s. This peer votes again once the cloud knows that it has lost that", error)
        await disk.run(partial(disk.remove, CHAIN_FILE))
        return await Journal.open(disk)


class ByzantinePeer:
    """The parts of a running peer. Its connections call `answer` and `hear`."""

    def __init__(
        self,
        disk: Disk,
        journal: Journal,
        identity: ReplicaIdentity,
        address: str,
        config: PeerConfig,
        environment: Environment,
        tasks: trio.Nursery,
    ) -> None:
        assert environment.credentials is not None
        self._credentials = credentials = environment.credentials
        self.me = PeerInfo(shown_id(identity.id), address, 1)
        self._identity, self._config, self._environment = identity, config, environment
        self._tasks = tasks
        cloud = Roster.first(credentials).cloud
        self.links = Links(cloud, address, identity.cards, environment, tasks)
        self.chain = ByzantineLog(journal, identity.incarnation, self.links, environment)
        self.links.is_wanted = lambda peer: not self._is_retired(peer)
        self._answers = answers = Answers(tasks)
        self.execution = Execution(disk, self.chain, self.links, answers, config, credentials)
        self._reader = ZoneReader(disk, self.execution, self.links, credentials.grant.zone)
        answers.run = self._reader.run
        self._receiver = Receiver(self.chain, self.execution, answers, credentials)
        self._pusher = Pusher(self.execution, credentials)
        parts = self.chain, self.execution, answers, self._pusher, self.links
        self._clients = ClientService(*parts, credentials)

    async def start(self, listener: trio.abc.Listener[trio.abc.Stream]) -> None:
        tasks, execution = self._tasks, self.execution
        tasks.start_soon(execution.run)
        await execution.changed.until(lambda: execution.is_open)
        for service in (
            self.chain.run,
            execution.checkpoints.run,
            self._pusher.run,
            self._save_cards,
        ):
            tasks.start_soon(service)
        tasks.start_soon(accept_all, listener, lambda: self.links.hello, self._serve)
        parts = self.chain, self.links, execution, self._pusher
        tasks.start_soon(keep_reporting, *parts, self.me.address)
        sender = Sender(execution, self.links, self._credentials, self._receiver.take)
        tasks.start_soon(run_tasks, execution, self._reader, sender)
        for zone in execution.state.others:
            tasks.start_soon(sender.send_letters, zone)
        for tracker in self._config.trackers:
            tasks.start_soon(self.links.stay_announced, tracker)

    async def wait_until_left(self) -> None:
        """Returns once so many know that this peer has left that they need nothing of it."""

        def why() -> str:
            own = (each for each in self.links.peers.values() if each.zone == self.links.zone)
            told = Counter(each.position.retired for each in own)
            return next((w for w, count in told.items() if w and count > 2 * faults), "")

        faults = self._credentials.faults
        await self.links.changed.until(why)
        if why() != LEFT:
            raise BarredError(f"this peer {why()}")
        log.info("left the cloud")

    async def _save_cards(self) -> NoReturn:
        """So that it finds the others again without a tracker."""
        saved: object = None
        while True:
            if (cards := list(self.links.cards.signed.values())) != saved:
                identity, saved = self._identity, cards
                await self.chain.journal.save_identity(
                    ReplicaIdentity(identity.id, identity.incarnation, cards)
                )
            await nap(1)

    async def _serve(self, connection: Connection) -> None:
        try:
            await connection.run(self)
        finally:
            self._pusher.forget(connection)

    async def answer(
        self, connection: Connection, request: Request[Any], target: Target | None
    ) -> object:
        if not (caller := caller_of(connection)):
            return await self._clients.answer(connection, request)
        if isinstance(request, Probe):
            return self._probed(caller, request)
        if self._is_retired(caller) or caller not in self.links.peers:
            raise UnavailableError("the caller is no peer of this cloud")
        if isinstance(request, Offer):
            await self._receiver.take(caller, request)
            return None
        if isinstance(request, ReadZone):
            answer = await self._reader.serve(caller, request, self._answers)
            return self._credentials.vouch(request.topic, answer)
        if not self._is_of_this_zone(caller):
            raise ProtocolError(f"a peer of another zone may not ask for {request.tag}")
        if isinstance(request, FetchBlocks):
            return await self.chain.decided_after(request.after)
        if isinstance(request, ReadCheckpoint):
            return self._credentials.vouch(request.topic, await self._checkpoint(caller, request))
        raise ProtocolError(f"a peer may not ask for {request.tag}")

    def hear(self, connection: Connection, message: Request[Any]) -> None:
        caller = caller_of(connection)
        if not (caller and isinstance(message, Proposal | Ballot | RelayedRequest)):
            raise ProtocolError("only a peer's votes need no answer")
        if self._is_of_this_zone(caller) and not self._is_retired(caller):
            self.chain.hear(caller, message)

    def _is_of_this_zone(self, peer: PeerId) -> bool:
        return peer in self.links.peers and self.links.peers[peer].zone == self.links.zone

    def _is_retired(self, peer: PeerId) -> bool:
        is_elsewhere = self.execution.is_open and self.execution.state.is_retired(peer)
        return peer in self.chain.roster.retired or is_elsewhere

    def _probed(self, caller: PeerId, probe: Probe) -> Probed:
        self.links.learn([probe.card])
        roster, executed = self.chain.roster, self.execution.height
        retired, incarnation = roster.retired.get(caller, ""), self.chain.incarnation
        position = ChainPosition(roster.height, self.chain.first, executed, retired, incarnation)
        cards = list(self.links.cards.signed.values()) if probe.wants_cards else []
        return Probed(position, self._environment.now_ms(), cards)

    async def _checkpoint(self, caller: PeerId, request: ReadCheckpoint) -> bytes:
        if not request.kind:
            if request.height < self.execution.height:
                raise UnavailableError("this peer is past that height")
            await self.execution.checkpoints.want(caller, request.height)
        return await self.execution.checkpoints.page(caller, request)
