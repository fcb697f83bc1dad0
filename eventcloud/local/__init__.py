"""Runs a whole cloud on this machine: a tracker, peers and a gateway, as processes on loopback."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from numbers import Integral, Real

from eventcloud.local.children import Child
from eventcloud.local.launcher import DEFAULT_PEERS, Launcher
from eventcloud.proxies.cloud import Cloud
from eventcloud.proxies.connection.arguments import check_path, check_type
from eventcloud.proxies.connection.locating import KeysPath, secured
from eventcloud.proxies.connection.loop import start_loop_thread
from eventcloud.proxies.connection.session import DEFAULT_TIMEOUT_S
from eventcloud.wire.security.faults import Faults
from eventcloud.wire.transport.network import Environment

__all__ = ["DEFAULT_PEERS", "Child", "Launcher", "LocalCloud", "local"]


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
            super().__init__(launcher.address, DEFAULT_TIMEOUT_S, environment, launcher.keys)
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
    peers: int | None = None,
    *,
    keys: KeysPath | None = None,
    faults: Faults | None = None,
    zones: int | None = None,
    http_port: int | None = None,
    allow_hosts: Sequence[str] = (),
    allow_webhooks: Sequence[str] = (),
) -> LocalCloud:
    """Starts a cloud on this machine, and connects to it. Closing it stops the processes.

    It has 3 `peers` unless told. The same `data` folder brings the same cloud back, with every peer
    that it had. Without one, the cloud lives in a temporary folder, which is removed afterwards.

    With a folder of `keys`, which is made if need be, other connections need a token. With those,
    `faults="byzantine"` gives a cloud that stays right while one of its 4 peers cheats, or with
    several `zones`, one of the 4 in each.
    With an `http_port`, 0 for any, it has a gateway at `url`. `allow_hosts` and `allow_webhooks`
    are the hosts that `eventcloud up` takes as --allow-host and --allow-webhook.
    """
    check_path("data", data)
    check_path("keys", keys)
    check_type("peers", peers, Real | None, "a number")
    check_type("http_port", http_port, Integral | None, "a port's number")
    check_type("allow_hosts", allow_hosts, list | tuple, "a list of hosts")
    check_type("allow_webhooks", allow_webhooks, list | tuple, "a list of hosts")
    webhooks = [f"--allow-webhook={host}" for host in allow_webhooks]
    return LocalCloud(
        Launcher(
            data,
            peers,
            keys=keys,
            faults=faults,
            zones=zones,
            http_port=http_port,
            gateway_options=webhooks,
            allowed_hosts=allow_hosts,
        )
    )
