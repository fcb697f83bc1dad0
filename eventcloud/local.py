"""Runs a whole cloud on this machine: a tracker, peers and a gateway, as processes on loopback."""

import fcntl
import json
import logging
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import trio

from eventcloud.errors import Error, InputError, StorageError, UnavailableError
from eventcloud.peers.storage.journal import JOURNAL
from eventcloud.proxies import admin
from eventcloud.proxies.cloud import Cloud
from eventcloud.proxies.loop import start_loop_thread
from eventcloud.proxies.session import DEFAULT_TIMEOUT_S, KeysPath, open_session, secured
from eventcloud.wire.addresses import split_address
from eventcloud.wire.tls import Keys
from eventcloud.wire.transport import Environment
from eventcloud.wire.waiting import Signal, background_tasks

log = logging.getLogger(__name__)

DEFAULT_PEERS = 3
_HOST = "127.0.0.1"
_PORTS_FILE = "ports.json"
_PEER_NAME = re.compile(r"peer-([1-9][0-9]*)")
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 30.0
_STOP_S = 5.0
_LOOK_EVERY_S = 0.05
_STRAGGLERS_S = 3.0
_PATIENCE_S = 20.0
_PORT_TAKEN = "address already in use"


@dataclass
class Child:
    name: str
    folder: Path | None
    port: int
    pid: int | None = None
    is_ready: bool = False
    has_left: bool = False
    failure: str = ""
    """Why it last stopped, until it is ready again."""

    @property
    def address(self) -> str:
        return f"{_HOST}:{self.port}"


class Launcher:
    """Keeps the processes of one cloud running. Port 0 is any, and preferably the last one.

    There is a gateway if there is an `http_port`, which it may swap for a free one if `may_move`.
    """

    def __init__(
        self,
        data: str | os.PathLike[str] | None = None,
        peers: int | None = None,
        *,
        port: int = 0,
        peer_options: Sequence[str] = (),
        keys: KeysPath | None = None,
        http_port: int | None = None,
        may_move: bool = False,
        gateway_options: Sequence[str] = (),
    ) -> None:
        if peers is not None and peers < 1:
            raise InputError(f"a cloud needs at least one peer, not {peers}")
        self.tracker = Child("tracker", None, port)
        self.peers: list[Child] = []
        self.gateway = None if http_port is None else Child("gateway", None, http_port)
        self.keys = Path(keys).absolute() if keys else None
        self._may_move = may_move or http_port == 0
        self._gateway_options = gateway_options
        self._given_data = data
        self._least_peers = peers
        self._peer_options = peer_options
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
        """Starts once the cloud serves. When it ends, so have all the processes."""
        try:
            with self._scope, _locked_folder(self._given_data) as self.data:
                if self.keys:
                    _provide_keys(self.keys)
                self._recall_children()
                is_new = all(file.stem == JOURNAL for file in self.data.glob("peer-*/*.sqlite"))
                async with background_tasks() as tasks:
                    # Peers wait for this: were the port taken, they would join a stranger's cloud.
                    tasks.start_soon(self._keep_running, self.tracker, False)
                    await self._changed.until(lambda: self.tracker.is_ready or self.tracker.failure)
                    if self.tracker.failure:
                        raise Error(self.tracker.failure)
                    for peer in self.peers:
                        tasks.start_soon(self._keep_running, peer, is_new and peer is self.peers[0])
                    await self._wait_until_serving(is_new)
                    if self.gateway:
                        await self._start_gateway(self.gateway, tasks)
                    task_status.started()
                    await trio.sleep_forever()
        finally:
            self._stopped.set()

    async def stop(self) -> None:
        self._scope.cancel()
        await self._stopped.wait()

    async def _start_gateway(self, gateway: Child, tasks: trio.Nursery) -> None:
        def has_failed() -> bool:
            return bool(gateway.failure) and not (self._may_move and _PORT_TAKEN in gateway.failure)

        tasks.start_soon(self._keep_running, gateway, False)
        await self._changed.until(lambda: gateway.is_ready or has_failed())
        if gateway.failure:
            raise Error(f"the gateway did not start: {gateway.failure}")

    def _recall_children(self) -> None:
        ports: dict[str, int] = {}
        with suppress(OSError, ValueError, TypeError, AttributeError):  # the file is only a hint
            saved = json.loads((self.data / _PORTS_FILE).read_bytes())
            ports = {name: int(port) for name, port in saved.items()}
        self.tracker.port = self.tracker.port or _if_free(ports.get("tracker", 0))
        if self.gateway:
            port = self.gateway.port = self.gateway.port or ports.get("gateway", 0)
            if not self._may_move and not _if_free(port):
                raise Error(f"cannot serve HTTP on port {port}: {_PORT_TAKEN}, or not allowed")
        names = [*ports, *(each.name for each in self.data.iterdir() if each.is_dir())]
        numbers = {int(match[1]) for name in names if (match := _PEER_NAME.fullmatch(name))}
        wanted = self._least_peers or len(numbers) or DEFAULT_PEERS
        while len(numbers) < wanted:
            numbers.add(max(numbers, default=0) + 1)
        for name in (f"peer-{number}" for number in sorted(numbers)):
            self.peers.append(Child(name, self.data / name, ports.get(name, 0)))

    def _note_change(self) -> None:
        children = self.tracker, self.gateway, *self.peers
        ports = {each.name: each.port for each in children if each and not each.has_left}
        with suppress(OSError):
            (self.data / _PORTS_FILE).write_text(json.dumps(ports))
        self._changed.notify()

    async def _keep_running(self, child: Child, founds: bool) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            started = trio.current_time()
            child.failure = await self._run_once(child, self._arguments(child, founds))
            child.pid, child.is_ready, founds = None, False, False
            self._note_change()
            if child.has_left and child.folder:
                shutil.rmtree(child.folder, ignore_errors=True)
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
        if child is self.gateway:
            port = _if_free(child.port) if self._may_move else child.port
            addresses = "--listen", f"{_HOST}:{port}", "--cloud", self.address
            return ["gateway", *addresses, *keys, *self._gateway_options]
        return [
            *("peer", "--listen", f"{_HOST}:{_if_free(child.port)}", "--tracker", self.address),
            *("--data", str(child.folder), *self._peer_options, *(["--create"] if founds else [])),
            *keys,
        ]

    async def _run_once(self, child: Child, arguments: list[str]) -> str:
        """Returns why the process ended."""
        process, cause = await _spawn(arguments), ""
        child.pid = process.pid
        assert process.stdio is not None
        async with process.stdio:
            try:
                async for line in _lines(process.stdio):
                    word, _, rest = line.partition(" ")
                    if line.startswith("{"):
                        _relay(child, line)
                    elif word == "ready":
                        child.port = split_address(rest.split()[-1])[1]
                        child.is_ready, child.failure = True, ""
                        self._note_change()
                    elif word == "left":
                        child.has_left = True
                    elif cause or word == "error:":
                        cause = f"{cause} {line}" if cause else rest
                    else:
                        log.warning("%s: %s", child.name, line)
                status = await process.wait()
            finally:
                await _end(process)
        return cause or (f"killed by signal {-status}" if status < 0 else f"exit status {status}")

    async def _wait_until_serving(self, is_new: bool) -> None:
        status, all_heard_at = None, trio.current_time()
        deadline = all_heard_at + _PATIENCE_S + len(self.peers)
        while trio.current_time() < deadline:
            await trio.sleep(_LOOK_EVERY_S)
            peers = [peer for peer in self.peers if not peer.has_left]
            failed = [peer for peer in peers if peer.failure]
            if failed and (is_new or failed == peers):
                raise Error(f"{failed[0].name} did not start: {failed[0].failure}")
            if not all(peer.is_ready or peer.failure for peer in peers):
                all_heard_at = trio.current_time()
            elif status := await self._status():
                if status["healthy"] and len(status["peers"]) == len(peers):
                    return
                lacks_peers = failed or not all(peer["up"] for peer in status["peers"])
                is_late = trio.current_time() > all_heard_at + _STRAGGLERS_S
                if lacks_peers and is_late and status["quads"] is not None and not is_new:
                    break
        else:
            status = await self._status()
        if is_new or not status or status["quads"] is None:
            raise UnavailableError(self._why_not_serving(status))
        log.warning("every zone is served, but the cloud is not healthy; see `eventcloud status`")

    async def _status(self) -> dict[str, Any] | None:
        with trio.move_on_after(_PATIENCE_S / 2), suppress(UnavailableError):
            async with open_session(self.address, timeout_s=0, keys=self.keys) as session:
                return await admin.status(session)
        return None

    def _why_not_serving(self, status: dict[str, Any] | None) -> str:
        lost = [zone["id"] for zone in status["zones"] if not zone["owner"]] if status else []
        causes = [f"zone {', '.join(lost)} has no majority of its replicas"] if lost else []
        for peer in self.peers:
            if not peer.is_ready and not peer.has_left:
                causes.append(f"{peer.name}: {peer.failure or 'it could not join'}")
        return f"the cloud in {self.data} did not start: {'; '.join(causes) or 'it never settled'}"


class LocalCloud(Cloud):
    """A connection to a cloud that lasts as long as the connection does."""

    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher
        self._running = ExitStack()
        loop = start_loop_thread()
        self._running.callback(loop.stop)
        self._running.callback(loop.block, launcher.stop)
        try:
            loop.block(partial(loop.tasks.start, launcher.run))
            environment = secured(Environment(), launcher.keys, None)
            super().__init__(launcher.address, DEFAULT_TIMEOUT_S, environment)
        except BaseException:
            self._running.close()
            raise

    @property
    def url(self) -> str | None:
        """Where its gateway is, if it has one."""
        return self.launcher.url

    def close(self) -> None:
        with self._running:
            super().close()


def local(
    data: str | os.PathLike[str] | None = None,
    peers: int = DEFAULT_PEERS,
    *,
    keys: KeysPath | None = None,
    http_port: int | None = None,
) -> LocalCloud:
    """Starts a cloud on this machine, and connects to it. Closing it stops the processes.

    The same `data` folder brings the same cloud back, with every peer that it had. Without one,
    the cloud lives in a temporary folder, which is removed afterwards.

    With a folder of `keys`, which is made if need be, other connections need a token.
    With an `http_port`, 0 for any, it has a gateway at `url`.
    """
    return LocalCloud(Launcher(data, peers, keys=keys, http_port=http_port))


def _provide_keys(folder: Path) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        from eventcloud.wire.authority import Authority

        Authority.create(folder)
        log.warning("Made new keys in %s; `eventcloud keys token` makes tokens.", folder)
    Keys.load(folder).server_context()  # fails here, rather than in every child


def _relay(child: Child, line: str) -> None:
    """Children log in JSON, so that no text of a user's can pass for their `ready` or `left`."""
    try:
        fields = json.loads(line)
        level = logging.getLevelNamesMapping()[fields["level"].upper()]
        text = "\n".join(fields[name] for name in ("message", "exception") if name in fields)
    except (ValueError, KeyError):
        fields, level, text = {}, logging.WARNING, line
    log.log(level, "%s: %s", child.name, text, extra={"relayed": fields | {"process": child.name}})


@contextmanager
def _locked_folder(data: str | os.PathLike[str] | None) -> Iterator[Path]:
    with ExitStack() as stack:
        try:
            if data is None:
                data = stack.enter_context(tempfile.TemporaryDirectory(prefix="eventcloud-"))
            os.makedirs(data, exist_ok=True)
            descriptor = os.open(data, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StorageError(f"{data} is in use by a cloud that is running") from None
        except OSError as error:
            raise StorageError(f"cannot use {data} for data: {error.strerror}") from None
        yield Path(data).absolute()


def _if_free(port: int) -> int:
    with suppress(OSError, OverflowError), socket.create_server((_HOST, port)):
        return port
    return 0


async def _spawn(arguments: list[str]) -> trio.Process:
    """The child exits when its stdin closes, which happens however this process ends."""
    environment, home = dict(os.environ), Path(__file__).parents[1]
    for name in "EVENTCLOUD_KEYS", "EVENTCLOUD_TOKEN":
        environment.pop(name, None)
    if not home.name.endswith("-packages"):  # a checkout, which the child may not find by itself
        paths = [str(home), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return await trio.lowlevel.open_process(
        # -P keeps the modules of the working folder from shadowing ours.
        [sys.executable, "-P", "-m", "eventcloud", *arguments, "--supervised", "--log-format=json"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        start_new_session=True,  # a Ctrl-C, in a notebook above all, is not meant for the children
    )


async def _lines(stream: trio.abc.ReceiveStream) -> AsyncIterator[str]:
    unfinished = b""
    async for chunk in stream:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        for line in lines:
            yield line.decode(errors="replace")


async def _end(process: trio.Process) -> None:
    with trio.CancelScope(shield=True):
        process.terminate()
        with trio.move_on_after(_STOP_S):
            await process.wait()
        process.kill()
        await process.wait()
