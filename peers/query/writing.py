"""A publication that a peer makes itself, through an unnamed source that serves for it alone."""

from functools import partial

from eventcloud.geometry.points import name_point
from eventcloud.peers.overlay.router import Router
from eventcloud.wire.messages.append import Append, Sequenced, send_append
from eventcloud.wire.messages.publishing import AwaitProgress, OpenSource


async def publish(router: Router, name_prefix: str, unique: str, packed: bytes) -> None:
    """Returns once the batch is stored and matched."""
    source = name_prefix + unique
    ask = partial(router.ask, name_point(source))
    state = await router.ask(name_point(source), OpenSource(source, unique, 0))
    await send_append(ask, Append(source, Sequenced(state.epoch, 1, 1), packed))
    await router.ask(name_point(source), AwaitProgress(source, 1))
