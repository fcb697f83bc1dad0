"""One seed's trial: a tenth of a busy cloud's peers begin to cheat, and as many slow down.

The slow ones are honest. The trial records whether every cheat, and nobody else, is evicted, and
whether the data and the notifications came through unharmed.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import NoReturn

import trio
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from eventcloud.errors import IntegrityError
from eventcloud.geometry.boxes import WHOLE_SPACE, box_of, uncovered
from eventcloud.geometry.points import Point, name_point, quad_point
from eventcloud.peers.peer import Peer
from eventcloud.peers.quads.commands import ScanZone
from eventcloud.peers.quads.tables import scans
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.zones.replica import Replica
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.rdf.terms import ANY_QUAD, Quad
from eventcloud.simulations.cheats import initial_cloud
from eventcloud.simulations.cheats.cheat import KINDS, Cheat
from eventcloud.simulations.machines import Machine
from eventcloud.simulations.virtual.disk import Image
from eventcloud.simulations.virtual.scheduler import current_process
from eventcloud.simulations.virtual.trace import Trace
from eventcloud.simulations.world import SimulationError, World, run_simulation
from eventcloud.waiting import background_tasks
from eventcloud.wire.messages.cloud import PeerId, RedirectError
from eventcloud.wire.messages.reading import split_quads

_SEEDS_PER_CLOUD = 25
_QUERY = "SELECT ?value { ?reading <urn:value> ?value }"
_POLL_S = 0.25
_SLOW_LINK_S = 0.1
_SLOW_SYNC_S = 0.1


def deadline_s(every_s: float) -> float:
    """By when every cheat must be barred, and be in no zone."""
    return 4 * every_s + 60


@dataclass
class CheatResult:
    """What became of one cheat."""

    kind: str
    evicted_s: float | None = None
    """The time from when it began to cheat until all honest peers bar it, and no zone has it."""
    offences: list[str] = field(default_factory=list)
    """As `status` shows them."""


@dataclass
class TrialResult:
    """What one trial found."""

    seed: int
    cheats: list[CheatResult] = field(default_factory=list)
    slow_peers: int = 0
    honest_barred: int = 0
    forgeries_sent: int = 0
    forgeries_refused: int = 0
    forgeries_accepted: int = 0
    true_notifications: int = 0
    is_data_whole: bool = False
    failure: str | None = None


def run_trial(
    seed: int, peers: int, every_s: float, echo: Callable[[str], None] | None = None
) -> TrialResult:
    """Runs one seed, with audits every `every_s`. A failure is returned, and not raised."""
    outcome = TrialResult(seed)
    disks = initial_cloud.disks((seed - 1) // _SEEDS_PER_CLOUD, peers, every_s)
    try:
        run_simulation(seed, lambda w: _Trial(w, outcome).run(disks, every_s), trace=Trace(echo))
    except SimulationError as error:
        outcome.failure = str(error)
    return outcome


class _Trial:
    """The scenario of one trial. It fills in the result as it goes."""

    def __init__(self, world: World, outcome: TrialResult) -> None:
        self._world = world
        self._outcome = outcome
        self._peers: dict[Machine, Peer] = {}
        self._cheats: dict[Machine, Cheat] = {}
        self._cheating = defaultdict[Machine, trio.CancelScope](trio.CancelScope)
        self._key = Ed25519PrivateKey.from_private_bytes(world.random.randbytes(32))

    async def run(self, disks: list[Image], every_s: float) -> None:
        world, outcome = self._world, self._outcome
        await self._start_cloud(disks)
        self._choose_cheats()
        honest = [machine for machine in world.machines if machine not in self._cheats]
        sound = [self._peers[machine] for machine in honest]
        slow = world.random.sample(honest, outcome.slow_peers)
        entries = ",".join(machine.address for machine in honest if machine not in slow)
        async with world.session(address=entries) as session:
            async with background_tasks() as tasks:
                await self._start_clients(session, tasks)
                for machine in slow:
                    tasks.start_soon(self._be_slow, machine)
                for machine, result in zip(self._cheats, outcome.cheats, strict=True):
                    tasks.start_soon(self._cheat, machine, result.kind)
                await self._watch(sound, deadline_s(every_s))
            outcome.forgeries_sent = sum(cheat.forgeries for cheat in self._cheats.values())
            if all(result.evicted_s for result in outcome.cheats):
                await self._inspect(session, sound)

    async def _start_cloud(self, disks: list[Image]) -> None:
        world = self._world
        world.tracker.boot()
        for image in disks:
            machine = world.add_machine(trackers=[world.tracker.address])
            machine.disk.restore(image)
            machine.boot()
        await world.until(lambda: all(machine.peer for machine in world.machines))
        self._peers = {machine: machine.peer for machine in world.machines if machine.peer}
        await world.until(lambda: all(map(_has_preferred_leaders, self._peers.values())))

    def _choose_cheats(self) -> None:
        """No two of them share a zone."""
        world, outcome, accomplices = self._world, self._outcome, list[Cheat]()
        taken: set[str] = set()
        for machine in world.random.sample(world.machines, len(world.machines)):
            zones = self._peers[machine].directory.hosted
            if len(accomplices) < max(1, len(world.machines) // 10) and taken.isdisjoint(zones):
                taken.update(zones)
                accomplices.append(Cheat(self._peers[machine], accomplices, world.random))
                self._cheats[machine] = accomplices[-1]
        outcome.slow_peers = cheats = len(accomplices)
        kinds, first = list(KINDS), outcome.seed * cheats
        outcome.cheats = [CheatResult(kinds[(first + n) % len(kinds)]) for n in range(cheats)]

    async def _cheat(self, machine: Machine, kind: str) -> None:
        current_process.set(machine.name)
        self._world.trace.note(machine.name, f"peer {self._cheats[machine].id} now {kind}")
        with self._cheating[machine]:
            await self._cheats[machine].run(kind)

    async def _be_slow(self, machine: Machine) -> None:
        random = self._world.random
        manner = random.choice(["link", "disk", "pauses"])
        self._world.trace.note(machine.name, f"is slow: {manner}")
        if manner == "link":
            self._world.network.slow_down(machine.name, _SLOW_LINK_S)
        elif manner == "disk":
            machine.disk.sync_s = _SLOW_SYNC_S
        while manner == "pauses":
            await trio.sleep(random.uniform(6, 12))
            machine.pause(random.uniform(0.5, 5))

    async def _start_clients(self, session: Session, tasks: trio.Nursery) -> None:
        """Puts a signed source and a verifying subscription in each cheat's zone, for it to
        wrong."""
        cheats = [self._peers[machine] for machine in self._cheats]
        names = [_name_in_zone_of(peer, "source") for peer in cheats]
        trust, listener = dict.fromkeys(names, self._key.public_key()), Listener(session)
        for peer in cheats:
            name = _name_in_zone_of(peer, "subscription")
            listener.listen(await listener.subscribe(_QUERY, name=name, trust=trust))
        tasks.start_soon(self._listen, listener)
        for name in names:
            tasks.start_soon(self._publish, session, Source(session, name, self._key))

    async def _publish(self, session: Session, source: Source) -> None:
        for sequence in count(1):
            event = f"<urn:{source.name}:{sequence}>"
            quads = [(event, "<urn:value>", f'"{source.name} {sequence}"', event)]
            await source.submit(Publication.of(quads, [], session.limits))
            await trio.sleep(self._world.random.uniform(1, 3))

    async def _listen(self, listener: Listener) -> NoReturn:
        """Counts the notifications that are true, and the forgeries refused or accepted."""
        outcome, latest = self._outcome, dict[tuple[str, str], int]()
        while True:
            try:
                got = await listener.next(None)
            except IntegrityError:
                outcome.forgeries_refused += 1
                continue
            key, values = (str(got.subscription), got.source), [b["value"] for b in got.bindings]
            is_true = list(map(str, values)) == [f"{got.source} {got.sequence}"]
            if is_true and got.sequence > latest.get(key, 0):
                outcome.true_notifications += 1
                latest[key] = got.sequence
            else:
                outcome.forgeries_accepted += 1

    async def _watch(self, honest: list[Peer], limit_s: float) -> None:
        """Waits until every cheat is evicted, or the time is up."""
        began, results = trio.current_time(), self._outcome.cheats
        with trio.move_on_after(limit_s):
            while not all(result.evicted_s for result in results):
                await trio.sleep(_POLL_S)
                for (machine, cheat), result in zip(self._cheats.items(), results, strict=True):
                    if not result.evicted_s and all(_is_rid_of(peer, cheat.id) for peer in honest):
                        result.evicted_s = round(trio.current_time() - began, 2)
                        self._cheating[machine].cancel()
                        machine.crash()  # its attempts to reconnect would only slow the run
        barred = {each for peer in honest for each in peer.directory.barred}
        self._outcome.honest_barred = len(barred - {each.id for each in self._cheats.values()})

    async def _inspect(self, session: Session, honest: list[Peer]) -> None:
        """Checks the honest replicas' data, and reads the evidence that the status shows."""
        points = {quad: quad_point(quad) for quad in initial_cloud.quads(len(self._peers))}
        replicas = [replica for peer in honest for replica in peer.replicas.all()]
        boxes = [replica.info.box for replica in replicas]
        are_whole = [await _holds_its_share(replica, points) for replica in replicas]
        self._outcome.is_data_whole = all(are_whole) and not uncovered([WHOLE_SPACE], boxes)
        shown = {each["id"]: each for each in (await operations.status(session))["barred"]}
        for cheat, result in zip(self._cheats.values(), self._outcome.cheats, strict=True):
            with suppress(KeyError):
                result.offences = [each["offence"] for each in shown[cheat.id]["evidence"]]


async def _holds_its_share(replica: Replica, points: dict[Quad, Point]) -> bool:
    def compare(tables: Tables) -> bool:
        box, page = (
            box_of(tables.state.cuts),
            scans.scan(tables, ScanZone([ANY_QUAD], 1 << 20)).work(),
        )
        held = {quad for quad in split_quads(page.quads) if quad[1] != "<urn:value>"}
        return held == {quad for quad, point in points.items() if box.contains(point)}

    with suppress(RedirectError):  # it has just been given up
        return await replica.file.read(compare, inline=True)
    return True


def _has_preferred_leaders(peer: Peer) -> bool:
    return all(zone.leader == zone.preferred_leader for zone in peer.directory.hosted.values())


def _name_in_zone_of(peer: Peer, prefix: str) -> str:
    """A name whose point lies in the zone that the peer is the preferred leader of."""
    me, hosted = peer.directory.me.id, peer.directory.hosted.values()
    (box,) = (zone.box for zone in hosted if zone.preferred_leader == me)
    return next(name for n in count() if box.contains(name_point(name := f"{prefix}-{n}")))


def _is_rid_of(peer: Peer, cheat: PeerId) -> bool:
    zones = peer.directory.hosted.values()
    return cheat in peer.directory.barred and not any(cheat in zone.peers for zone in zones)
