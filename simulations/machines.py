"""The hosts that make up a simulated cloud, each running the production peer or tracker."""

from collections.abc import Callable
from dataclasses import replace

import trio

from eventcloud.errors import Error, StorageError
from eventcloud.peers.config import PeerConfig
from eventcloud.peers.control.audits.eviction import BarredError
from eventcloud.peers.peer import Peer
from eventcloud.peers.process import runner_for
from eventcloud.peers.tracker import run_tracker
from eventcloud.simulations.virtual.disk import VirtualDisk
from eventcloud.simulations.virtual.host import Host, Infrastructure
from eventcloud.wire.transport.network import Environment


class TrackerHost(Host):
    """The host of the simulated cloud's tracker."""

    def boot(self) -> None:
        self.launch(lambda environment: run_tracker(self.address, environment))


class Machine(Host):
    """A host with a virtual disk, which runs one peer and can crash and restart it."""

    def __init__(self, name: str, infrastructure: Infrastructure, config: PeerConfig) -> None:
        super().__init__(name, infrastructure)
        self.config = config
        self.disk = VirtualDisk(infrastructure.random_for(f"{name} disk"))
        self.peer: Peer | None = None
        """Set while it runs, from the moment it is ready."""
        self.error: Error | None = None
        """What stopped it, if it stopped by itself."""
        self.has_left = False
        self.on_ready: Callable[[], None] = lambda: None
        self._ready_or_gone = trio.Event()

    def boot(self, *, new_address: bool = False) -> None:
        """Starts the peer without waiting for it."""
        self.port += new_address
        self.error, self.has_left = None, False
        life = self._ready_or_gone = trio.Event()
        disk, config = self.disk.mount(), replace(self.config, listen=self.address)

        def is_current() -> bool:
            return self.is_running and self._ready_or_gone is life

        class Readiness:
            @staticmethod
            def started(peer: Peer | None = None) -> None:
                if is_current():
                    self.peer, self.config = peer, replace(self.config, create=False)
                    self.on_ready()
                    life.set()

        async def program(environment: Environment) -> None:
            try:
                await runner_for(environment)(disk, config, environment, task_status=Readiness())
            except (StorageError, BarredError) as error:
                if is_current():
                    self.error = error
                    self.infrastructure.trace.note(self.name, f"stopped: {error}")
            else:
                self.has_left = is_current()

        self.launch(program)

    async def start(self, *, new_address: bool = False) -> None:
        """Returns once the peer is ready, or has stopped again."""
        self.boot(new_address=new_address)
        await self._ready_or_gone.wait()

    def crash(self, *, silently: bool = False) -> None:
        """Kills the peer or, `silently`, cuts the power.

        Either loses what the disk had not synced.
        """
        if self.is_running:
            self.disk.crash()
        super().crash(silently=silently)
        self.peer = None
        self._ready_or_gone.set()
