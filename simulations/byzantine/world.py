"""A simulated world whose cloud is Byzantine, and the checks that only such a cloud needs.

Signatures are real. The CA is a table of the credentials that it has issued, and as under TLS, no
peer can dial in another's name.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import trio
from msgspec.structs import replace

from eventcloud.peers.byzantine.agreement.core import Ready
from eventcloud.peers.byzantine.agreement.roster import LEFT, Roster
from eventcloud.peers.byzantine.execution import TABLES_FILE
from eventcloud.peers.byzantine.machine.state import KEYS
from eventcloud.peers.byzantine.peer import ByzantinePeer
from eventcloud.simulations.faults.oracle.disks import Copy, check_alike
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.machines import Machine
from eventcloud.simulations.virtual.disk import open_image
from eventcloud.simulations.world import World, within
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.operating import CloudStatus
from eventcloud.wire.security.credentials import Credentials, public_key_of
from eventcloud.wire.security.tokens import RIGHTS, KeyedGrant

_PATIENCE_S = 60.0


@dataclass(eq=False)
class ByzantineWorld(World):
    """A host's name is also its credential, and the id of its grant."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.zones = 1
        self.founders: tuple[str, ...] = ()
        self.cheats: dict[str, Callable[[ByzantinePeer, Credentials], None]] = {}
        """By machine, what corrupts its peer at each start."""
        self.rosters: dict[int, Roster] = {}
        """By zone, the latest that an honest peer has had."""
        self._decided: dict[tuple[int, int], bytes] = {}
        self._grants: dict[str, KeyedGrant] = {}
        self._credentials: dict[str, Credentials] = {}

    def zone_of(self, machine: str) -> int:
        """The machines go to each zone in turn."""
        return (int(machine.rpartition("-")[2]) - 1) % self.zones

    def credentials_of(self, host: str) -> Credentials:
        if host not in self._credentials:
            secret, is_replica = self.random_for(f"{host} key").randbytes(32), "peer-" in host
            rights, key = RIGHTS[:1] if is_replica else RIGHTS, public_key_of(secret)
            place = {"is_replica": True, "zone": self.zone_of(host)} if is_replica else {}
            self._grants[host] = replace(KeyedGrant(host, "all", rights, key=key), **place)
            own = self._grants.get, host, secret, self.founders, self.zones
            self._credentials[host] = Credentials(len(self.founders) // self.zones // 3, *own)
        return self._credentials[host]

    async def start_cloud(
        self, peers: int = 4, settings: Settings | None = None, **peer_config: Any
    ) -> None:
        """Those that the zones do not need are spares. `founders` may give the leaders' order."""
        settings = settings or Settings(replicas=4)
        needed = settings.replicas * self.zones
        self.founders = self.founders or tuple(f"peer-{n + 1}" for n in range(needed))
        for name in self.founders:
            self.credentials_of(name)
        self.peer_config = {"trackers": [self.tracker.address], "settings": settings, **peer_config}
        self.tracker.boot()
        for _ in range(max(peers, needed)):
            self.add_machine().boot()
        await self.until_healthy()

    def add_machine(self, **peer_config: Any) -> Machine:
        machine = super().add_machine(**peer_config)
        machine.on_ready = partial(self._prepare, machine)
        return machine

    @property
    def honest(self) -> list[Machine]:
        return [each for each in self.members if each.name not in self.cheats]

    def is_healthy(self, status: CloudStatus) -> bool:
        """Whether every honest peer has a seat, and is in reach."""
        up = {peer.address for peer, is_up in status.peers if is_up}
        running = (each for each in self.honest if each.is_running)
        return all(each.peer and each.address in up for each in running)

    def _prepare(self, machine: Machine) -> None:
        peer = replica_on(machine)
        if corrupt := self.cheats.get(machine.name):
            corrupt(peer, self.credentials_of(machine.name))
        else:
            watched = partial(self._watch, machine.name, peer.chain.core.take_ready)
            setattr(peer.chain.core, "take_ready", watched)  # noqa: B010

    def _watch(self, name: str, take_ready: Callable[[], Ready]) -> Ready:
        """Checks each block as an honest peer decides it."""
        ready, zone = take_ready(), self.zone_of(name)
        for block in (each.block for each in ready.decided):
            if (zone, block.height) not in self._decided:
                are_signed = (r.is_authentic(self.credentials_of(name)) for r in block.requests)
                require(all(are_signed), "validity", f"block {block.height} has a forged request")
            is_same = self._decided.setdefault((zone, block.height), block.digest) == block.digest
            require(is_same, "agreement", f"{name} decided another block {block.height}")
        if (last := self.rosters.get(zone)) is None or ready.roster.height > last.height:
            self.rosters[zone] = ready.roster
            self._note_changes(last or ready.roster, ready.roster)
        return ready

    def _note_changes(self, before: Roster, after: Roster) -> None:
        if after.leaders[0] != before.leaders[0]:
            self.trace.count("cloud", "changes of leader", after.leaders[0])
        if after.epoch != before.epoch:
            self.trace.count("cloud", "changes of members", " ".join(after.leaders))
        for peer in sorted(after.retired.keys() - before.retired.keys()):
            if (why := after.retired[peer]) != LEFT and "peer-" in peer:
                require(peer in self.cheats, "no honest peer is evicted", f"{peer} {why}")
                self.trace.count("cloud", "evictions", peer)

    async def check_replicas(self) -> None:
        for zone in range(self.zones):
            await self._check_zone([m for m in self.honest if self.zone_of(m.name) == zone])

    async def _check_zone(self, honest: list[Machine]) -> None:
        """Waits until the honest peers have executed the same blocks, and compares their files."""
        with within(_PATIENCE_S, "replicas agree: they did not come to one height"):
            while True:
                images = [each.disk.image().get(TABLES_FILE) for each in honest]
                chains = [_own_rows(each) for each in images if each]
                if all(images) and len({rows[0] for rows in chains}) == 1:
                    break
                await trio.sleep(0.13)
        require(len(set(chains)) == 1, "replicas agree", "they differ in this mode's own tables")
        check_alike(self, "the zone", [Copy.of(each) for each in images if each])


def replica_on(machine: Machine) -> ByzantinePeer:
    return cast(ByzantinePeer, machine.peer)


def _own_rows(image: bytes) -> tuple[object, ...]:
    """Of the tables that only this mode has."""
    with closing(open_image(image)) as db:
        tables = (db.execute(f"SELECT * FROM {name} ORDER BY {key}") for name, key in KEYS.items())
        return db.scalar("SELECT state FROM chain"), *map(tuple, tables)
