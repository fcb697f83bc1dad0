"""Supervises a local cloud: a tracker, peers and a gateway, as processes on loopback.

The launcher starts the tracker, then the peers, then the gateway, and reports ready once every zone
is served. It restarts a process that dies, after a pause that grows, unless it has left the cloud.
"""

import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import trio

from eventcloud.errors import Error, InputError, StorageError, UnavailableError
from eventcloud.local.children import HOST, Child, if_free, run_once
from eventcloud.local.folder import (
    locked_folder,
    provide_keys,
    provide_peer_keys,
    save_ports,
    saved_ports,
)
from eventcloud.peers.control.elasticity.folders import peer_name, peer_numbers, peers_in
from eventcloud.peers.storage.wal import WAL_FILE
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.locating import KeysPath
from eventcloud.proxies.connection.session import open_session
from eventcloud.waiting import Signal, background_tasks, nap
from eventcloud.wire.security.faults import (
    Faults,
    cheats_and_replicas,
    cheats_tolerated,
    checked_zones,
)
from eventcloud.wire.security.keys import Keys
from eventcloud.wording import counted

log = logging.getLogger(__package__)

DEFAULT_PEERS = 3
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 30.0
_LOOK_EVERY_S = 0.05
_ADD_EVERY_S = 0.5
_STRAGGLERS_S = 3.0
_PATIENCE_S = 20.0
_PORT_TAKEN = "address already in use"


class Launcher:
    """Keeps the processes of one cloud running. Port 0 is any, and preferably the last one.

    There is a gateway if there is an `http_port`, which it may swap for a free one if `may_move`.
    With a `peer_range`, the least and the most, the cloud adds and releases peers by its load. With
    `allowed_hosts`, which the peers may call too, a further process runs the declared bridges.
    """

    def __init__(
        self,
        data: str | os.PathLike[str] | None = None,
        peers: int | None = None,
        *,
        port: int = 0,
        peer_options: Sequence[str] = (),
        replicas: int | None = None,
        faults: Faults | None = None,
        zones: int | None = None,
        keys: KeysPath | None = None,
        http_port: int | None = None,
        may_move: bool = False,
        gateway_options: Sequence[str] = (),
        peer_range: tuple[int, int] | None = None,
        allowed_hosts: Sequence[str] = (),
    ) -> None:
        if peers is not None and peers < 1:
            raise InputError(f"a cloud needs at least one peer, not {peers}")
        self.tracker = Child("tracker", None, port)
        self.peers: list[Child] = []
        self.gateway = None if http_port is None else Child("gateway", None, http_port)
        self.keys = Path(keys).absolute() if keys else None
        self._replicas, self._faults, self._zones = replicas, faults, zones
        self._cheats = 0
        """How many replicas may misbehave, once the keys have said."""
        self._may_move = may_move or http_port == 0
        self._gateway_options = gateway_options
        self._given_data = data
        self._least_peers = peers
        self._peer_range = peer_range
        self._host_options = [f"--allow-host={host}" for host in allowed_hosts]
        self._peer_options = [*peer_options, *self._host_options]
        self._peer_options += [f"--replicas={replicas}"] if replicas else []
        self.bridges = Child("bridges", None, 0) if allowed_hosts else None
        if peer_range:
            self._least_peers = max(peers or 0, peer_range[0])
            bounds = f"--min-peers={peer_range[0]}", f"--max-peers={peer_range[1]}"
            self._peer_options += ["--provisioner=local", *bounds]
        self._changed = Signal()
        self._scope = trio.CancelScope()
        self._stopped = trio.Event()

    @property
    def address(self) -> str:
        return self.tracker.address

    @property
    def url(self) -> str | None:
        scheme = "https" if self.keys else "http"
        return f"{scheme}://{self.gateway.address}" if self.gateway else None

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Runs the cloud. It reports started once that serves, and ends with the last process."""
        try:
            with self._scope, locked_folder(self._given_data) as self.data:
                if (self.data / f"{WAL_FILE}.sqlite").exists() and not peers_in(self.data):
                    raise InputError(f"{self.data} is one peer's folder, for `eventcloud peer`")
                self._prepare_keys()
                self._recall_children()
                is_new = all(file.stem == WAL_FILE for file in self.data.glob("peer-*/*.sqlite"))
                async with background_tasks() as tasks:
                    # Peers wait for this: were the port taken, they would join a stranger's cloud.
                    tasks.start_soon(self._keep_running, self.tracker, False)
                    await self._changed.until(lambda: self.tracker.is_ready or self.tracker.failure)
                    if self.tracker.failure:
                        raise Error(self.tracker.failure)
                    await self._start_peers(tasks, is_new)
                    if self.gateway:
                        await self._start_gateway(self.gateway, tasks)
                    if bridges := self.bridges:
                        tasks.start_soon(self._keep_running, bridges, False)
                        await self._changed.until(lambda: bridges.is_ready or bridges.failure)
                    task_status.started()
                    if self._peer_range:
                        await self._start_added_peers(tasks)
                    await trio.sleep_forever()
        finally:
            self._stopped.set()

    async def stop(self) -> None:
        self._scope.cancel()
        await self._stopped.wait()

    def _prepare_keys(self) -> None:
        zones = checked_zones(self._faults, self._zones)
        if self.keys:
            provide_keys(self.keys, cheats_tolerated(self._faults, self._replicas), zones)
        self._cheats, replicas = cheats_and_replicas(
            self.keys, self._faults, self._replicas, bool(self._peer_range)
        )
        if not (self.keys and self._cheats):
            return
        if self._zones not in (None, zones := Keys.load(self.keys).byzantine_zones):
            raise InputError(f"the keys in {self.keys} are for a cloud of {counted(zones, 'zone')}")
        self._least_peers, self.bridges = self._least_peers or replicas * zones, None
        if self._least_peers < replicas * zones:
            raise InputError(f"this Byzantine cloud needs {replicas * zones} peers, or more")

    async def _start_peers(self, tasks: trio.Nursery, is_new: bool) -> None:
        """Starts the peers that have data, and new ones only once every zone is served.

        If a zone were lost, new peers would move sound data into folders that the operator, setting
        out to recover it, takes for empty.
        """
        had = [] if is_new else [p for p in self.peers if any(self.data.glob(f"{p.name}/*.sqlite"))]
        for peer in had:
            tasks.start_soon(self._keep_running, peer, False)
        if 0 < len(had) < len(self.peers):
            await self._wait_until_serving(had, is_new)
        for peer in self.peers:
            if peer not in had:
                tasks.start_soon(self._keep_running, peer, is_new and peer is self.peers[0])
        await self._wait_until_serving(self.peers, is_new)

    async def _start_gateway(self, gateway: Child, tasks: trio.Nursery) -> None:
        def has_failed() -> bool:
            return bool(gateway.failure) and not (self._may_move and _PORT_TAKEN in gateway.failure)

        tasks.start_soon(self._keep_running, gateway, False)
        await self._changed.until(lambda: gateway.is_ready or has_failed())
        if gateway.failure:
            raise Error(f"the gateway did not start: {gateway.failure}")

    def _recall_children(self) -> None:
        """Lists the servers that the folder had, with their ports, and adds peers if too few."""
        ports = saved_ports(self.data)
        self.tracker.port = self.tracker.port or if_free(ports.get("tracker", 0))
        if self.gateway:
            port = self.gateway.port = self.gateway.port or ports.get("gateway", 0)
            if not self._may_move and not if_free(port):
                raise Error(f"cannot serve HTTP on port {port}: {_PORT_TAKEN}, or not allowed")
        numbers = {*peer_numbers(ports), *peers_in(self.data)}
        wanted = self._least_peers or len(numbers) or DEFAULT_PEERS
        own_keys = self.keys if self._cheats else None
        spent = peer_numbers(os.listdir(own_keys)) if own_keys and numbers else []
        while len(numbers) < wanted:  # a Byzantine peer that has left cannot come back
            numbers.add(max([0, *numbers, *spent]) + 1)
        for name in map(peer_name, sorted(numbers)):
            if own_keys:
                provide_peer_keys(own_keys, name)
            self.peers.append(Child(name, self.data / name, ports.get(name, 0)))

    async def _start_added_peers(self, tasks: trio.Nursery) -> NoReturn:
        """Starts each peer that an elastic cloud asks for, which it does by making its folder."""
        while True:
            await nap(_ADD_EVERY_S)
            running, numbers = {peer.name for peer in self.peers}, list[int]()
            with suppress(StorageError):  # it is looked at again shortly
                numbers += peers_in(self.data)
            for name in map(peer_name, numbers):
                if name not in running:
                    self.peers.append(Child(name, self.data / name, 0))
                    tasks.start_soon(self._keep_running, self.peers[-1], False)
                    log.warning("Adding %s, which makes %d peers.", name, len(self.peers))

    def _note_change(self) -> None:
        children = self.tracker, self.gateway, *self.peers
        ports = {each.name: each.port for each in children if each and not each.has_left}
        save_ports(self.data, ports)
        self._changed.notify()

    async def _keep_running(self, child: Child, founds: bool) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            started = trio.current_time()
            arguments = self._arguments(child, founds)
            try:
                child.failure = await run_once(child, arguments, self._note_change)
            except OSError as error:
                child.failure = f"it could not be started: {error.strerror}"
            child.pid, child.is_ready, founds = None, False, False
            self._note_change()
            if child.has_left and child.folder:
                shutil.rmtree(child.folder, ignore_errors=True)
                if self._peer_range:
                    self.peers.remove(child)
                    log.warning("Released %s, which leaves %d.", child.name, len(self.peers))
                return
            if trio.current_time() - started > _LONGEST_PAUSE_S:
                pause_s = _FIRST_PAUSE_S
            await trio.sleep(pause_s)
            log.warning("%s stopped, and is being restarted: %s", child.name, child.failure)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _arguments(self, child: Child, founds: bool) -> list[str]:
        keys = ["--keys", str(self.keys)] if self.keys else []
        if child is self.tracker:
            return ["tracker", "--listen", child.address, *keys]
        if child is self.bridges:
            return ["bridge", "--all", "--cloud", self.address, *keys, *self._host_options]
        if child is self.gateway:
            port = if_free(child.port) if self._may_move else child.port
            addresses = "--listen", f"{HOST}:{port}", "--cloud", self.address
            return ["gateway", *addresses, *keys, *self._gateway_options]
        if self.keys and self._cheats:
            keys = ["--keys", str(self.keys / child.name)]
        return [
            *("peer", "--listen", f"{HOST}:{if_free(child.port)}", "--tracker", self.address),
            *("--data", str(child.folder), *self._peer_options, *(["--create"] if founds else [])),
            *keys,
        ]

    async def _wait_until_serving(self, started: list[Child], is_new: bool) -> None:
        """Waits until every zone is served and, once all peers are started, a while for health."""
        status, all_heard_at = None, trio.current_time()
        waiting_since = all_heard_at
        while trio.current_time() < waiting_since + _PATIENCE_S + len(self.peers):
            await trio.sleep(_LOOK_EVERY_S)
            if any(peer.is_migrating for peer in started):
                waiting_since = trio.current_time()
            peers = [peer for peer in started if not peer.has_left]
            failed = [peer for peer in peers if peer.failure]
            if failed and (is_new or failed == peers):
                raise Error(f"{failed[0].name} did not start: {failed[0].failure}")
            if not all(peer.is_ready or peer.failure for peer in peers):
                all_heard_at = trio.current_time()
            elif status := await self._status():
                if status["quads"] is not None and started != self.peers:
                    return
                if status["settled"] and len(status["peers"]) == len(peers):
                    return
                lacks_peers = failed or not all(peer["up"] for peer in status["peers"])
                is_late = trio.current_time() > all_heard_at + _STRAGGLERS_S
                if lacks_peers and is_late and status["quads"] is not None and not is_new:
                    break
        else:
            status = await self._status()
        if is_new or not status or status["quads"] is None:
            raise UnavailableError(self._why_not_serving(started, status))
        log.warning("every zone is served, but the cloud is not healthy; see `eventcloud status`")

    async def _status(self) -> dict[str, Any] | None:
        with trio.move_on_after(_PATIENCE_S / 2), suppress(UnavailableError):
            async with open_session(self.address, timeout_s=0, keys=self.keys) as session:
                return await operations.status(session)
        return None

    def _why_not_serving(self, started: list[Child], status: dict[str, Any] | None) -> str:
        lost = [zone["id"] for zone in status["zones"] if not zone["owner"]] if status else []
        majority = "has no majority of its replicas (see `eventcloud recover --help`)"
        causes = [f"zone {', '.join(lost)} {majority}"] if lost else []
        for peer in self.peers:
            if peer not in started:
                causes.append(f"{peer.name} has no data")
            elif not peer.is_ready and not peer.has_left:
                causes.append(f"{peer.name}: {peer.failure or 'it could not join'}")
        return f"the cloud in {self.data} did not start: {'; '.join(causes) or 'it never settled'}"
