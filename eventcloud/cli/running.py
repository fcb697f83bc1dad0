"""Runs a command's work on trio."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar

import click
import trio

from eventcloud.cli.options import SECONDS, Parsed
from eventcloud.proxies.session import DEFAULT_TIMEOUT_S, Session, open_session
from eventcloud.wire.addresses import DEFAULT_ADDRESS
from eventcloud.wire.waiting import background_tasks

Result = TypeVar("Result")


@dataclass(frozen=True)
class Client:
    """Where the cloud is. A command connects once it has checked what it can by itself."""

    address: str | None
    timeout_s: float

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        async with open_session(self.address, self.timeout_s) as session:
            yield session


def client_command(work: Callable[..., Awaitable[int | None]]) -> Callable[..., int | None]:
    """Adds --cloud and --timeout, and passes them on as a `Client`. The result is the status."""

    @click.option(
        "--cloud",
        type=Parsed("address"),
        help="HOST:PORT of a tracker or a peer; join several with commas.  "
        f"[default: $EVENTCLOUD, else {DEFAULT_ADDRESS}]",
    )
    @click.option(
        "--timeout",
        type=SECONDS,
        default=f"{DEFAULT_TIMEOUT_S:g}",
        help="How long to keep trying while a zone is unavailable.",
    )
    @wraps(work)
    def command(cloud: str | None, timeout: float, **arguments: Any) -> int | None:
        return trio.run(partial(work, Client(cloud, timeout), **arguments))

    return command


@asynccontextmanager
async def until_signalled() -> AsyncIterator[None]:
    """SIGINT and SIGTERM end the block as if it had finished."""

    async def watch() -> None:
        await anext(signals)
        tasks.cancel_scope.cancel()

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with background_tasks() as tasks:
            tasks.start_soon(watch)
            yield


async def in_thread(work: Callable[..., Result], *arguments: object) -> Result:
    """For what may block on a pipe: the session stays alive, and an interrupt need not wait."""
    return await trio.to_thread.run_sync(work, *arguments, abandon_on_cancel=True)
