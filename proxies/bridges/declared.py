"""Runs the bridges that a cloud's set-up declares, for `up` and `bridge --all`.

Any number of processes may do so. Each bridge has a lease, so of those that may call its host, one
runs it, and another takes over if that dies. A bridge that fails is started again for ever.
"""

import json
import logging
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import trio

from eventcloud.errors import AccessError, Error, UnavailableError
from eventcloud.proxies.bridges import brokers
from eventcloud.proxies.bridges.adapter import End
from eventcloud.proxies.bridges.pump import Bridge
from eventcloud.proxies.bridges.states import SetupCopy
from eventcloud.proxies.connection.jobs import JobLease, TaskPerKey
from eventcloud.proxies.connection.locating import find_addresses, find_credentials
from eventcloud.proxies.connection.named import read_token
from eventcloud.proxies.connection.session import Session, open_session
from eventcloud.proxies.setup.bridges import name_at_work, options_of
from eventcloud.waiting import Signal, task_group
from eventcloud.wire.messages.setup import BridgePhase, BridgeState, ReportBridges
from eventcloud.wire.security.hosts import is_allowed
from eventcloud.wire.transport.addresses import split_address

log = logging.getLogger("eventcloud.bridges")

_REPORT_EVERY_S = 0.5
_START_OVER_S = 2.0
_LONGEST_ERROR = 500


@dataclass
class _Status:
    phase: BridgePhase = "starting"
    error: str = ""
    bridge: Bridge | None = None

    def state(self) -> BridgeState:
        phase, error, bridge = self.phase, self.error, self.bridge
        if bridge and phase != "failed" and (bridge.is_open or bridge.trouble):
            phase, error = "running" if bridge.is_open else "retrying", bridge.trouble
        counts = (bridge.forwarded, bridge.dead_letters) if bridge else (0, 0)
        return BridgeState(phase, error[:_LONGEST_ERROR], *counts)


class DeclaredBridges:
    def __init__(self, session: Session, allowed_hosts: Collection[str]) -> None:
        self._session, self._allowed_hosts = session, allowed_hosts
        self._id = session.environment.new_id(64)
        self._statuses: dict[tuple[str, str], _Status] = {}
        """By the name at work, and the declaration as JSON: a changed bridge is another one."""
        self._changed = Signal()

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> NoReturn:
        """It has started once the cloud knows of this process."""
        async with task_group() as tasks:
            running = TaskPerKey(tasks, self._serve)
            await self._follow(running)
            task_status.started()
            while True:
                with trio.move_on_after(_REPORT_EVERY_S):
                    await self._changed.wait()
                with suppress(UnavailableError):
                    await self._follow(running)
        raise AssertionError

    async def _follow(self, running: TaskPerKey[tuple[str, str]]) -> None:
        digest, setup = await self._session.shared(SetupCopy).latest()
        keys = {n: (name_at_work(setup, n), json.dumps(each)) for n, each in setup.bridges.items()}
        self._statuses = {key: self._statuses.get(key) or _Status() for key in keys.values()}
        running.keep(self._statuses if setup.cloud == self._session.cloud else ())
        states = {name: self._statuses[key].state() for name, key in keys.items()}
        await self._session.call(ReportBridges(self._id, digest, states))

    async def _serve(self, key: tuple[str, str]) -> None:
        name, declared, status = key[0], json.loads(key[1]), self._statuses.get(key, _Status())
        try:
            self._check_allowed(declared.get("from") or declared["to"])
        except Error as error:
            status.phase, status.error = "not allowed", str(error)
            log.warning("bridge %s is not run here: %s", name, error)
            return
        lease = JobLease(self._session, f"bridge {name}")
        await lease.run(partial(self._keep_running, name, declared, status))

    def _check_allowed(self, location: str) -> None:
        is_broker = brokers.is_broker(location)
        for address in [brokers.check(location).address] if is_broker else find_addresses(location):
            if not is_allowed(*(place := split_address(address)), self._allowed_hosts):
                raise AccessError(
                    f"give `up`, or `bridge --all`, the option --allow-host {place[0]}"
                )

    async def _keep_running(self, name: str, declared: Mapping[str, Any], status: _Status) -> None:
        def on_ready(_: str) -> None:
            status.phase, status.error = "running", ""
            self._changed.notify()

        try:
            while True:
                try:
                    async with AsyncExitStack() as stack:
                        bridge = await self._bridge(stack, name, declared)
                        bridge.on_ready, earlier, status.bridge = on_ready, status.bridge, bridge
                        if earlier:
                            bridge.forwarded, bridge.dead_letters = (
                                earlier.forwarded,
                                earlier.dead_letters,
                            )
                        await bridge.run()
                except Exception as error:  # one bridge's trouble is no other's
                    if str(error) != status.error:
                        is_a_bug = not isinstance(error, Error | OSError)
                        log.warning("bridge %s failed: %s", name, error, exc_info=is_a_bug)
                    is_passing = isinstance(error, UnavailableError | OSError)
                    status.phase, status.error = "retrying" if is_passing else "failed", str(error)
                await trio.sleep(_START_OVER_S)
        finally:
            status.phase, status.error, status.bridge = "starting", "", None

    async def _bridge(
        self, stack: AsyncExitStack, name: str, declared: Mapping[str, Any]
    ) -> Bridge:
        location, other = declared.get("from") or declared["to"], None
        if not brokers.is_broker(location):
            file = declared.get("token_file")
            token = read_token(Path(file), "the token_file") if file else None
            environment = find_credentials(declared.get("keys"), token, location)
            other = await stack.enter_async_context(open_session(location, environment=environment))
        shared = name, declared.get("query"), declared.get("since"), options_of(declared)
        ends = [(End(location, *shared), other), (End(self._session.cloud, *shared), self._session)]
        (source, reading), (target, writing) = ends if "from" in declared else ends[::-1]
        warn = partial(log.warning, "bridge %s: %s", name)
        return Bridge(source, target, reading, writing, lambda _: None, warn)
