"""A publication that a peer makes itself, through an unnamed source that serves for it alone."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from eventcloud.peers.overlay.router import Router
from eventcloud.wire.messages.append import Append, Sequenced, send_append
from eventcloud.wire.messages.publishing import AwaitProgress, OpenSource
from eventcloud.wire.transport.network import Environment


async def publish(
    router: Router, environment: Environment, name_prefix: str, packed: bytes
) -> None:
    """Returns once the batch is stored and matched."""
    source = name_prefix + (unique := environment.new_id(64))
    ask: Callable[[Any], Awaitable[Any]] = partial(router.ask_at, source)
    state = await ask(OpenSource(source, unique, 0))
    await send_append(ask, Append(source, Sequenced(state.epoch, 1, 1), packed))
    await ask(AwaitProgress(source, 1))
