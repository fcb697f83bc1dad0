"""A simulated world: a whole cloud and its clients in one process, running the production code.

The clock, the network and the disks are virtual, and all randomness comes from one seed, so a seed
always gives the same run. `run_simulation` makes a `World` and passes it to a scenario. The run
fails if an exception escapes any process, if anything logs an error that no injected damage
explains, or if it does not end.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Any, TypeVar

import trio

from eventcloud.errors import DamageError, UnavailableError
from eventcloud.peers.config import PeerConfig
from eventcloud.peers.control.audits import auditor, eviction
from eventcloud.peers.storage.sharing import SEGMENT_ROWS
from eventcloud.peers.zones import snapshots
from eventcloud.proxies.connection.session import DEFAULT_TIMEOUT_S, Session, open_session
from eventcloud.simulations.machines import Machine, TrackerHost
from eventcloud.simulations.virtual.host import Host, Infrastructure
from eventcloud.simulations.virtual.network import VirtualNetwork
from eventcloud.simulations.virtual.scheduler import Scheduler, current_host
from eventcloud.simulations.virtual.trace import Trace
from eventcloud.waiting import task_group
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.operating import CloudStatus, GetStatus

Result = TypeVar("Result")
_World = TypeVar("_World", bound="World")

_PATIENCE_S = 120.0
_POLL_S = 0.01
_ASK_EVERY_S = 0.25
_COUNTED = {
    (snapshots.__name__, logging.INFO): "snapshots",
    (auditor.__name__, logging.INFO): "failed audits",
    (eviction.__name__, logging.WARNING): "accusations",
}


class SimulationError(AssertionError):
    """A simulated run broke a guarantee, or did not finish."""


@dataclass(eq=False)
class World(Infrastructure):
    """What a scenario controls: the tracker, the peers' machines, clients and the network."""

    def __post_init__(self) -> None:
        self.random = self.random_for("world")
        self.tracker = TrackerHost("tracker", self)
        self.machines: list[Machine] = []
        self.hosts: list[Host] = [self.tracker]
        self.sync_s = 0.002
        """The mean time that a sync takes on the machines added from now on."""
        self.segment_rows = SEGMENT_ROWS
        self.capacities: Sequence[float] = ()
        """If given, each new machine declares one of these."""
        self.peer_config: dict[str, Any] = {}
        self._client_numbers = count(1)

    async def start_cloud(
        self, peers: int = 3, settings: Settings | None = None, **peer_config: Any
    ) -> None:
        """Starts a tracker and the peers, and returns once they are healthy."""
        self.peer_config = {"trackers": [self.tracker.address], **peer_config}
        self.tracker.boot()
        await self.add_peer(create=True, settings=settings or Settings())
        while len(self.members) < peers:  # an elastic cloud adds some by itself
            await self.add_peer()
        await self.until_healthy()

    def add_machine(self, **peer_config: Any) -> Machine:
        """A machine with an empty disk, not yet started."""
        if self.capacities:
            peer_config.setdefault("capacity", self.random.choice(self.capacities))
        config = PeerConfig(**self.peer_config | peer_config)
        machine = Machine(f"peer-{len(self.machines) + 1}", self, config)
        machine.disk.sync_s, machine.disk.segment_rows = self.sync_s, self.segment_rows
        self.machines.append(machine)
        self.hosts.append(machine)
        return machine

    async def add_peer(self, **peer_config: Any) -> Machine:
        """Adds a machine and starts it. Returns once the new peer leads a zone."""
        machine = self.add_machine(**peer_config)
        with within(_PATIENCE_S, f"{machine.name} did not join"):
            await machine.start()
        return machine

    def add_client(self, name: str | None = None) -> Host:
        """A host for a client to run on."""
        host = Host(name or f"client-{next(self._client_numbers)}", self)
        self.hosts.append(host)
        return host

    @property
    def members(self) -> list[Machine]:
        """The machines whose peers have not left the cloud, whether or not they are running."""
        return [machine for machine in self.machines if not machine.has_left]

    @property
    def addresses(self) -> str:
        """What a client is told: the tracker, and the peers where they are now."""
        return ",".join([self.tracker.address, *(machine.address for machine in self.members)])

    def session(
        self,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        *,
        address: str | None = None,
        host: Host | None = None,
    ) -> AbstractAsyncContextManager[Session]:
        """A session in the calling task, on `host` or else on a new one."""
        environment = (host or self.add_client()).environment()
        return open_session(address or self.addresses, timeout_s, environment)

    async def until(self, condition: Callable[[], object], timeout_s: float = _PATIENCE_S) -> None:
        """Polls the condition, and fails the run if it does not come to hold in time."""
        with within(timeout_s, "the condition did not come to hold"):
            while not condition():  # noqa: ASYNC110
                await trio.sleep(_POLL_S)

    async def until_healthy(self, timeout_s: float = _PATIENCE_S) -> CloudStatus:
        """Returns once the cloud calls itself settled, and consists of the running peers."""
        host, status = self.add_client(), None
        with trio.move_on_after(timeout_s):
            while True:
                with suppress(UnavailableError):
                    async with self.session(host=host) as session:
                        while True:
                            if self.is_healthy(status := await session.call(GetStatus())):
                                return status
                            await trio.sleep(_ASK_EVERY_S)
                await trio.sleep(_ASK_EVERY_S)
        raise SimulationError(f"the cloud is not healthy after {timeout_s:g} s{_describe(status)}")

    def is_healthy(self, status: CloudStatus) -> bool:
        running = [machine for machine in self.machines if machine.is_running]
        members = sorted(peer.address for peer, _ in status.peers)
        ready = all(machine.peer for machine in running)
        return status.settled and ready and members == sorted(each.address for each in running)


@contextmanager
def within(timeout_s: float, failure: str) -> Iterator[None]:
    """Fails the run unless the block ends in time."""
    with trio.move_on_after(timeout_s) as scope:
        yield
    if scope.cancelled_caught:
        raise SimulationError(f"{failure} within {timeout_s:g} s")


def _describe(status: CloudStatus | None) -> str:
    if status is None:
        return ": no peer reports its status"
    peers = [
        f"peer {peer.id} at {peer.address}: up={up} leaving={peer.leaving}"
        for peer, up in status.peers
    ]
    zones = [
        f"zone {zone.id}: epoch={zone.epoch} leader={zone.leader} frozen={zone.frozen} "
        f"preferred_leader={zone.preferred_leader} settled={each.settled} "
        f"replicas={','.join(zone.replicas)} learners={','.join(zone.learners)}"
        for each in status.zones
        for zone in [each.zone]
    ]
    return "".join(f"\n  {line}" for line in peers + zones)


class _Watchdog(logging.Handler):
    """Copies the log into the trace, and ends the run at the first sign of trouble."""

    def __init__(self, world: World) -> None:
        super().__init__()
        self.failure: SimulationError | None = None
        self._world = world

    def fail(self, message: str, cause: BaseException | None = None) -> None:
        if not self.failure:
            self.failure = SimulationError(message)
            self.failure.__cause__ = cause
        self.end_run()

    def end_run(self) -> None:
        for host in self._world.hosts:
            host.crash()
        self._world.tasks.cancel_scope.cancel()

    def emit(self, record: logging.LogRecord) -> None:
        host = current_host() or "client"
        self._world.trace.note(host, record.getMessage())
        if counted := _COUNTED.get((record.name, record.levelno)):
            self._world.trace.add("cloud", counted, 1)
        if record.levelno >= logging.ERROR and not self._is_explained(host, record):
            cause = record.exc_info[1] if record.exc_info else None
            self.fail(f"{host} logged an error: {record.getMessage()}", cause)

    def _is_explained(self, host: str, record: logging.LogRecord) -> bool:
        damaged = any(each.name == host and each.disk.was_damaged for each in self._world.machines)
        return damaged and any(isinstance(each, DamageError) for each in record.args or ())

    @contextmanager
    def listening(self) -> Iterator[None]:
        logger = logging.getLogger("eventcloud")
        level, propagate = logger.level, logger.propagate
        logger.setLevel(logging.INFO)
        logger.propagate = False
        logger.addHandler(self)
        try:
            yield
        finally:
            logger.removeHandler(self)
            logger.propagate = propagate
            logger.setLevel(level)


def run_simulation(
    seed: int,
    main: Callable[[_World], Awaitable[Result]],
    *,
    trace: Trace | None = None,
    limit_s: float = 3600.0,
    kind: type[_World] = World,  # type: ignore[assignment]
) -> Result:
    """Runs `main` in a new world, for at most `limit_s` of virtual time."""
    trace = trace or Trace()
    scheduler = Scheduler(Random(f"{seed} scheduler"))
    network = VirtualNetwork(Random(f"{seed} network"), trace)

    async def run() -> Result:
        async with task_group() as tasks:
            world = kind(seed, scheduler, network, trace, tasks)
            watchdog = _Watchdog(world)
            scheduler.on_spin = lambda names: watchdog.fail(f"tasks spin without waiting: {names}")
            with watchdog.listening(), within(limit_s, "the run did not end"):
                try:
                    result = await main(world)
                finally:
                    watchdog.end_run()
        if watchdog.failure:
            raise watchdog.failure
        return result

    return scheduler.run(run)
