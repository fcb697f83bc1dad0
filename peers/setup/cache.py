"""A peer's copy of the set-up. It goes by the digest in the settings, so it is never stale."""

from functools import cached_property
from weakref import WeakKeyDictionary

import trio

from eventcloud.errors import StorageError
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.setup.commands import PLACE, ReadSetup, SetupInForce
from eventcloud.shacl.shapes import Shapes, read_shapes
from eventcloud.wire.messages.setup import Setup


class LoadedSetup:
    def __init__(self, digest: str, packed: bytes) -> None:
        self.digest, self.packed, self.setup = digest, packed, Setup.unpacked(packed)

    @cached_property
    def shapes(self) -> dict[str, Shapes]:
        return {n: read_shapes(each.shapes, f"shapes.{n}") for n, each in self.setup.shapes.items()}


class _Cache:
    def __init__(self) -> None:
        self.loaded = LoadedSetup("", b"")
        self.loading = trio.Lock()


_caches: WeakKeyDictionary[Router, _Cache] = WeakKeyDictionary()


async def setup_of(router: Router, digest: str) -> LoadedSetup:
    """The set-up with that digest, or else a later one that has taken its place."""
    cache = _caches.get(router) or _caches.setdefault(router, _Cache())
    if cache.loaded.digest != digest:
        async with cache.loading:
            if cache.loaded.digest != digest:
                cache.loaded = await _load(router, digest)
    return cache.loaded


async def _load(router: Router, digest: str) -> LoadedSetup:
    while (packed := await router.ask_at(PLACE, ReadSetup(digest)) if digest else b"") is None:
        if digest == (digest := await router.ask_at(PLACE, SetupInForce())):
            raise StorageError("the set-up was lost with a zone; `eventcloud apply` it again")
    return LoadedSetup(digest, packed)
