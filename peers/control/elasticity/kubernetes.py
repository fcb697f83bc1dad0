"""Provisions peers as the pods of a StatefulSet, through its `scale` subresource.

A write carries the version that was read, so of two at once the API server refuses the second.
A set shrinks by deleting its highest pod, so only that pod shrinks it, and only after it has left.

Kubernetes restarts a container that exits, so a pod that has left stays, without joining, until it
is deleted. It knows itself after a restart: its folder names the pod that last joined from it, and
a peer removes its write-ahead log only by leaving. A later pod on that volume has another uid.

That settles these races:

- The container restarts after the peer has left, and before the set has shrunk. The pod does not
  join, and goes on trying to lower `replicas` whenever it is the highest.
- The set grows while the highest pod is being released, or after it has shrunk and before the pod
  is deleted. Kubernetes then keeps that pod, so it joins again, as a new peer.
- An operator has a pod leave that is not the highest. It waits, and the cloud is not resized, until
  the operator deletes the pod. Its successor joins as a new peer.
"""

import logging
import re
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import trio

from eventcloud.errors import Error, InputError, StorageError, UnavailableError
from eventcloud.peers.control.elasticity.provisioner import Life, Provisioner
from eventcloud.peers.storage.wal import WAL_FILE
from eventcloud.waiting import task_group
from eventcloud.wire.transport.addresses import is_loopback

log = logging.getLogger(__name__)

_JOINED_FILE = "POD"
_NAME = r"[a-z0-9][a-z0-9.-]*"
_TIMEOUT_S = 10.0
_POLL_S = 2.0


class StatefulSet(Provisioner):
    """The provisioner of a peer that is a pod of a StatefulSet."""

    def __init__(
        self,
        data: Path,
        *,
        api: str,
        namespace: str,
        pod: str,
        uid: str,
        token_file: str,
        ca_file: str = "",
    ) -> None:
        named = re.fullmatch(rf"({_NAME})-([0-9]{{1,9}})", pod)
        if not named or not re.fullmatch(_NAME, namespace) or not uid:
            raise InputError("give the namespace, uid and name (SET-ORDINAL) of this peer's pod")
        self._data, self._uid, self._ordinal = data, uid, int(named[2])
        path = f"apis/apps/v1/namespaces/{namespace}/statefulsets/{named[1]}/scale"
        self._url = f"{_checked_api(api)}/{path}"
        self._token_file = Path(token_file)
        try:
            self._tls = ssl.create_default_context(cafile=ca_file or None)
        except OSError as error:
            raise InputError(f"cannot use the ca_file {ca_file}: {error.strerror}") from None
        self._token()
        self._was_last = False

    async def size(self) -> int:
        return _replicas(await self._call("GET"))

    async def grow(self, seen: int, size: int) -> bool:
        return await self._resize(seen, size)

    async def may_release(self, seen: int) -> bool:
        self._was_last = self._ordinal == seen - 1 and await self.size() == seen
        return self._was_last

    async def may_found(self) -> bool:
        """Only a founded cloud grows the set, so other pods mean that this one lost its volume."""
        return await self.size() <= 1

    async def host(self, life: Life) -> None:
        while True:
            if self._has_left():
                await self._await_deletion()
            async with task_group() as tasks:
                await tasks.start(life)
                self._record_joined(self._uid)

    def _has_left(self) -> bool:
        with suppress(OSError):
            joined = (self._data / _JOINED_FILE).read_bytes() == self._uid.encode()
            return joined and not (self._data / f"{WAL_FILE}.sqlite").exists()
        return False

    def _record_joined(self, uid: str) -> None:
        try:
            (self._data / _JOINED_FILE).write_text(uid)
        except OSError as error:
            raise StorageError(f"cannot write to {self._data}: {error.strerror}") from None

    async def _await_deletion(self) -> None:
        """Shrinks the set once this pod is its last. Returns only if the set has grown since."""
        log.info("this pod has left the cloud, and waits to be deleted")
        has_shrunk, last_error = False, ""
        while True:
            try:
                size = await self.size()
                was_overtaken = self._was_last and size > self._ordinal + 1
                if was_overtaken or (has_shrunk and size > self._ordinal):
                    break
                if size == self._ordinal + 1:
                    has_shrunk = await self._resize(size, self._ordinal)
            except Error as error:
                if last_error != (last_error := str(error)):
                    log.warning("cannot shrink the set yet: %s", error)
            await trio.sleep(_POLL_S)
        log.info("the set has grown meanwhile, so this pod joins as a new peer")
        self._was_last = False
        self._record_joined("")

    async def _resize(self, seen: int, size: int) -> bool:
        scale = await self._call("GET")
        if _replicas(scale) != seen:
            return False
        return await self._call("PUT", scale | {"spec": {"replicas": size}}) is not None

    async def _call(self, method: str, body: object = None) -> Any:
        """Calls the `scale` subresource. Returns None if another's write came first."""
        headers = {"Authorization": f"Bearer {self._token()}"}
        try:
            async with httpx.AsyncClient(
                verify=self._tls, trust_env=False, timeout=_TIMEOUT_S
            ) as client:
                response = await client.request(method, self._url, json=body, headers=headers)
            if response.status_code == httpx.codes.CONFLICT:
                return None
            if response.is_success:
                return response.json()
            cause = f"{response.status_code} {response.text[:300]}"
        except (httpx.HTTPError, ValueError) as error:
            cause = str(error) or type(error).__name__
        raise UnavailableError(f"{method} {self._url} failed: {cause}")

    def _token(self) -> str:
        """Read for each call, since the kubelet renews it."""
        try:
            token = self._token_file.read_text(errors="replace").strip()
        except OSError as error:
            raise InputError(f"cannot read the token_file: {error.strerror}") from None
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError("the token_file holds no token")
        return token


def _checked_api(api: str) -> str:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(api)
        if url.host and (url.scheme == "https" or (url.scheme == "http" and is_loopback(url.host))):
            return api.rstrip("/")
    raise InputError("the api must be an https:// address, or http:// on loopback")


def _replicas(scale: Any) -> int:
    match scale:
        case {"metadata": {"resourceVersion": str()}, "spec": {"replicas": int(replicas)}}:
            return replicas
        case {"metadata": {"resourceVersion": str()}, "spec": {}}:  # zero is left out
            return 0
    raise UnavailableError("the API server's answer is not a Scale")
