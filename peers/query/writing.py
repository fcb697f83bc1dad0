"""A publication that a peer makes itself, through an unnamed source that serves for it alone."""

from eventcloud.geometry.points import name_point
from eventcloud.limits import MIB
from eventcloud.peers.overlay.router import Router
from eventcloud.wire.messages.publishing import Append, AppendPart, AwaitProgress, OpenSource


async def publish(router: Router, name_prefix: str, unique: str, packed: bytes) -> None:
    """Returns once the batch is stored and matched."""
    source = name_prefix + unique
    point, parts = name_point(source), (len(packed) - 1) // MIB
    epoch = (await router.ask(point, OpenSource(source, unique, 0))).epoch
    for part in range(parts):
        data = packed[part * MIB : (part + 1) * MIB]
        await router.ask(point, AppendPart(source, epoch, 1, part, data))
    await router.ask(point, Append(source, epoch, 1, 1, parts, packed[parts * MIB :]))
    await router.ask(point, AwaitProgress(source, 1))
