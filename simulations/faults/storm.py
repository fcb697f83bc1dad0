"""The storm: the phase of a run in which faults are injected at random.

Each fault is an episode that ends by itself, and any number may overlap. The exception is the loss
of synced data. A disk suffers that only while every other copy is healthy, and then no other disk
does until the cloud is healthy again. So no zone loses a majority for good, and every guarantee
must still hold.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio

from eventcloud.errors import InputError, UnavailableError
from eventcloud.proxies.admin import operations
from eventcloud.simulations.faults.workload.clients import Scenario, WorkloadClient
from eventcloud.simulations.machines import Machine
from eventcloud.simulations.virtual.host import Host
from eventcloud.waiting import task_group

_MOST_PEERS_JOINED = 2
_FEWEST_COPIES_TO_LOSE_ONE = 3
_LONGEST_SKEW_S = 20.0


class Storm:
    """Injects the faults of one plan into the network, the processes, the disks and the members."""

    def __init__(self, scenario: Scenario, clients: list[WorkloadClient]) -> None:
        self._scenario = scenario
        self._world = world = scenario.world
        self._clients = clients
        self._random = world.random_for("storm")
        self._leavers: list[Machine] = []
        self._old_images = {machine: machine.disk.image() for machine in world.machines}
        tracker = world.tracker
        self._episodes: dict[str, Callable[[], Awaitable[None]]] = {
            "delay": self._delay,
            "loss": self._loss,
            "broken connections": self._break_connections,
            "partition": partial(self._partition, "partition", one_way=False),
            "one-way partition": partial(self._partition, "one-way partition", one_way=True),
            "pause": self._pause,
            "clock skew": self._skew,
            "crash": partial(self._crash, "crash", everyone=False),
            "crash of all": partial(self._crash, "crash of all", everyone=True),
            "tracker loss": partial(self._crash_host, "tracker loss", tracker, tracker.boot),
            "client crash": self._crash_client,
            "full disk": partial(self._fail_disk, "full disk", flag="full"),
            "failed sync": partial(self._fail_disk, "failed sync", flag="fails_next_sync"),
            "join": self._join,
            "leave": self._leave,
        }

    async def run(self) -> None:
        """Returns when the last episode has ended, and all that crashed has been started again."""
        plan = self._scenario.plan
        kinds, weights = zip(*plan.fault_weights.items(), strict=True)
        end = trio.current_time() + plan.storm_s
        while trio.current_time() < end:
            async with task_group() as episodes:
                while trio.current_time() < end:
                    await trio.sleep(self._random.expovariate(1 / plan.fault_gap_s))
                    (kind,) = self._random.choices(kinds, weights)
                    if kind in self._episodes:
                        episodes.start_soon(self._episodes[kind])
                    elif self._can_lose_a_disk():
                        break
            if kind not in self._episodes and self._can_lose_a_disk():
                await self._lose_disk(kind)

    # The network

    async def _delay(self) -> None:
        host, extra_s = self._random.choice(self._hosts()), self._random.uniform(0.02, 0.6)
        self._count("delay", f"{host.name} by {extra_s:.2f} s")
        self._world.network.slow_down(host.name, extra_s)
        await self._let_it_last()
        self._world.network.slow_down(host.name, 0)

    async def _loss(self) -> None:
        self._world.network.loss = loss = self._random.uniform(0.01, 0.3)
        self._count("loss", f"{loss:.0%}")
        await self._let_it_last()
        self._world.network.loss = 0

    async def _break_connections(self) -> None:
        host = self._random.choice([None, *(each.name for each in self._hosts())])
        self._count("broken connections", host or "all")
        self._world.network.break_connections(host)

    async def _partition(self, kind: str, *, one_way: bool) -> None:
        random, victim = self._random, self._random.choice(self._world.members)
        others = [host.name for host in self._hosts() if host is not victim]
        # A host on neither side bridges the two.
        sides = {name: random.choices(["in", "out", None], [2, 6, 1])[0] for name in others}
        inside = [victim.name, *(name for name in others if sides[name] == "in")]
        outside = [name for name in others if sides[name] == "out"]
        senders, receivers = random.sample([inside, outside], 2)
        self._count(kind, f"{' '.join(senders)} | {' '.join(receivers)}")
        partition = self._world.network.partition(senders, receivers, one_way=one_way)
        await self._let_it_last()
        self._world.trace.note("faults", f"heals the {kind} around {victim.name}")
        self._world.network.heal(partition)

    # Processes

    async def _pause(self) -> None:
        host, seconds = self._random.choice(self._hosts()), self._duration_s()
        if self._random.random() < 0.7:
            host = self._random.choice(self._world.members)
        self._count("pause", f"{host.name} for {seconds:.2f} s")
        host.pause(seconds)
        await trio.sleep(seconds)

    async def _skew(self) -> None:
        """Lasts to the end of the run."""
        machine = self._random.choice(self._world.members)
        machine.skew_s = self._random.uniform(-_LONGEST_SKEW_S, _LONGEST_SKEW_S)
        self._count("clock skew", f"{machine.name} by {machine.skew_s:+.1f} s")

    async def _crash(self, kind: str, *, everyone: bool) -> None:
        if self._random.random() < 0.6:
            with trio.move_on_after(1):  # a crash just after an acknowledgement may well lose it
                await self._scenario.acknowledged.wait()
        machines = self._world.members if everyone else [self._random.choice(self._world.members)]
        running, silently = [each for each in machines if each.is_running], self._coin_flip()
        if running:
            how = "power cut" if silently else "killed"
            self._count(kind, f"{' '.join(each.name for each in running)}, {how}")
        async with task_group() as restarts:
            for machine in running:
                machine.crash(silently=silently)
                restarts.start_soon(self._restart_later, machine)

    async def _restart_later(self, machine: Machine) -> None:
        await self._let_it_last()
        self._restart(machine)

    def _restart(self, machine: Machine) -> None:
        if not machine.is_running and not machine.has_left:
            moves = self._random.random() < 0.25
            machine.boot(new_address=moves)
            self._count("restart at a new address" if moves else "restart", machine.address)

    async def _crash_client(self) -> None:
        client = self._random.choice(self._clients)
        await self._crash_host("client crash", client.host, client.boot)

    async def _crash_host(self, kind: str, host: Host, boot: Callable[[], None]) -> None:
        if host.is_running:
            self._count(kind, host.name)
            host.crash(silently=self._coin_flip())
            await self._let_it_last()
            boot()

    # Disks

    async def _fail_disk(self, kind: str, *, flag: str) -> None:
        """Sets one of a disk's fault flags for a while, and restarts the peer if that stops it."""
        machine = self._random.choice(self._world.members)
        self._count(kind, machine.name)
        setattr(machine.disk, flag, True)
        await self._let_it_last()
        setattr(machine.disk, flag, False)
        await trio.sleep(0.5)  # for a peer that has just met the fault to finish stopping
        if machine.error:
            self._restart(machine)

    def _can_lose_a_disk(self) -> bool:
        copies = min(self._scenario.plan.settings.replicas, len(self._staying()))
        return copies >= _FEWEST_COPIES_TO_LOSE_ONE

    async def _lose_disk(self, kind: str) -> None:
        await self._world.until_healthy()
        machine = self._random.choice(self._staying())
        self._count(kind, machine.name)
        machine.crash(silently=self._coin_flip())
        if kind == "damaged disk":
            machine.disk.damage(self._random.choice(sorted(machine.disk.image())))
        elif kind == "old disk":
            machine.disk.restore(self._old_images.get(machine, {}))
        else:
            machine.disk.wipe()
        await self._restart_later(machine)
        await self._world.until_healthy()

    # Members

    async def _join(self) -> None:
        if len(self._world.machines) < self._scenario.plan.peers + _MOST_PEERS_JOINED:
            machine = self._world.add_machine()
            self._count("join", machine.name)
            machine.boot()

    async def _leave(self) -> None:
        ready = [machine for machine in self._staying() if machine.peer]
        plan = self._scenario.plan
        if len(ready) > (3 if plan.wrong_clock_s and plan.outvotes_a_clock else 1):
            machine = self._random.choice(ready)
            self._leavers.append(machine)
            self._count("leave", machine.name)
            # The request may be lost among the other faults, or refused while the rest are down.
            with suppress(UnavailableError, InputError), trio.move_on_after(10):
                async with self._world.session(timeout_s=3) as session:
                    await operations.leave(session, machine.address)

    def _hosts(self) -> list[Host]:
        return [self._world.tracker, *self._world.members, *(each.host for each in self._clients)]

    def _staying(self) -> list[Machine]:
        return [machine for machine in self._world.members if machine not in self._leavers]

    # Chance

    def _duration_s(self) -> float:
        """Some faults end before anyone notices; some outlast elections, and some the rebuild."""
        return self._random.uniform(0.02, self._random.choice([0.3, 2.0, 5.0]))

    async def _let_it_last(self) -> None:
        await trio.sleep(self._duration_s())

    def _coin_flip(self) -> bool:
        return self._random.random() < 0.5

    def _count(self, kind: str, detail: str) -> None:
        self._world.trace.count("faults", kind, detail)
