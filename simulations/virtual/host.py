"""A virtual host: a computer that runs one process at a time, with its own clock and randomness.

A crash takes effect at once: the process is cut off from the network first, and only then are its
tasks cancelled, so it can send nothing more.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count
from random import Random

import trio

from eventcloud.simulations.virtual.network import Interface, VirtualNetwork
from eventcloud.simulations.virtual.scheduler import Scheduler, current_process
from eventcloud.simulations.virtual.trace import Trace
from eventcloud.wire.security.credentials import Credentials
from eventcloud.wire.transport.addresses import join_address
from eventcloud.wire.transport.network import Environment

START_OF_TIME_S = 1_800_000_000.0


@dataclass(eq=False)
class Infrastructure:
    """What all the hosts of one world share."""

    seed: int
    scheduler: Scheduler
    network: VirtualNetwork
    trace: Trace
    tasks: trio.Nursery
    """Tasks started here are cancelled when the run ends."""

    def credentials_of(self, host: str) -> Credentials | None:
        """Only those of a Byzantine cloud have any."""
        return None

    def random_for(self, purpose: str) -> Random:
        """A generator for one purpose, so that a change in one part does not reshuffle the
        others."""
        return Random(f"{self.seed} {purpose}")


@dataclass
class _Process:
    name: str
    interface: Interface
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)


class Host:
    """A computer whose process can be launched, paused and crashed."""

    def __init__(self, name: str, infrastructure: Infrastructure) -> None:
        self.name = name
        self.port = 7600
        self.skew_s = 0.0
        """How far its wall clock is ahead."""
        self.infrastructure = infrastructure
        self._random = infrastructure.random_for(name)
        self._lives = count(1)
        self._process: _Process | None = None
        self._paused_until = 0.0

    @property
    def is_running(self) -> bool:
        return self._process is not None

    @property
    def address(self) -> str:
        """Where its process listens, if that is a server."""
        return join_address(self.name, self.port)

    def environment(self, interface: Interface | None = None) -> Environment:
        """The network, randomness and clocks that production code is given on this host."""
        network = interface or self.infrastructure.network.attach(self.name)
        return Environment(
            network,
            self._random,
            wall_clock=lambda: START_OF_TIME_S + trio.current_time() + self.skew_s,
            cpu_clock=lambda: 0.0,
            credentials=self.infrastructure.credentials_of(self.name),
        )

    def launch(self, program: Callable[[Environment], Awaitable[object]]) -> None:
        """Starts a process."""
        assert not self._process, f"{self.name} is already running"
        interface = self.infrastructure.network.attach(self.name)
        process = self._process = _Process(f"{self.name}#{next(self._lives)}", interface)

        async def live() -> None:
            current_process.set(process.name)
            with process.scope:
                await program(self.environment(interface))
            if self._process is process:
                self.crash()

        self.infrastructure.tasks.start_soon(live, name=process.name)

    def crash(self, *, silently: bool = False) -> None:
        """Kills the process or, `silently`, cuts the power."""
        process, self._process = self._process, None
        if process:
            process.interface.die(silently=silently)
            process.scope.cancel()
            self.infrastructure.scheduler.thaw(process.name)
            self._paused_until = 0.0

    def pause(self, seconds: float) -> None:
        """Stops the process as SIGSTOP does: no task runs, while its timers run out."""
        process, scheduler = self._process, self.infrastructure.scheduler
        if process is None:
            return
        until = self._paused_until = max(self._paused_until, trio.current_time() + seconds)

        async def resume() -> None:
            current_process.set("")
            await trio.sleep_until(until)
            if self._paused_until == until:
                scheduler.thaw(process.name)

        scheduler.freeze(process.name)
        self.infrastructure.tasks.start_soon(resume)
