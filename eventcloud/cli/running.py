"""Runs a command's work on trio."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar

import click
import trio

from eventcloud.cli.options import SECONDS, Parsed
from eventcloud.errors import InputError
from eventcloud.proxies.connection.locating import find_credentials
from eventcloud.proxies.connection.session import DEFAULT_TIMEOUT_S, Session, open_session
from eventcloud.rdf.decoding import head_of_file
from eventcloud.waiting import background_tasks
from eventcloud.wire.security.tokens import MAX_TOKEN_BYTES
from eventcloud.wire.transport.addresses import DEFAULT_ADDRESS

Result = TypeVar("Result")


@dataclass(frozen=True)
class Client:
    """Where the cloud is. A command connects once it has checked what it can by itself."""

    address: str | None
    timeout_s: float
    keys: Path | None = None
    token_file: Path | None = None

    @asynccontextmanager
    async def session(self, *, offline: bool = False) -> AsyncIterator[Session]:
        token = _read_token(self.token_file) if self.token_file else None
        environment = find_credentials(self.keys, token, self.address)
        opening = open_session(self.address, self.timeout_s, environment, offline=offline)
        async with opening as session:
            yield session


def _read_token(file: Path) -> str:
    try:
        return head_of_file(file, 4 * MAX_TOKEN_BYTES)
    except OSError as error:
        # The name is not repeated: it may be the token itself, given by mistake.
        raise InputError(f"cannot read the file of --token-file: {error.strerror}") from None


def client_command(work: Callable[..., Awaitable[int | None]]) -> Callable[..., int | None]:
    """Adds the options that make a `Client`, and passes that on. The result is the status."""

    @click.option(
        "--cloud",
        type=Parsed("address"),
        help="A cloud's name, or HOST:PORT of a tracker or a peer; join several with commas.  "
        f"[default: $EVENTCLOUD, else {DEFAULT_ADDRESS}]",
    )
    @click.option(
        "--timeout",
        type=SECONDS,
        default=f"{DEFAULT_TIMEOUT_S:g}",
        help="How long to keep trying while a zone is unavailable.",
    )
    @click.option(
        "--keys",
        type=click.Path(path_type=Path),
        metavar="PATH",
        help="The cloud's CA certificate, or a folder of keys.  [default: $EVENTCLOUD_KEYS]",
    )
    @click.option(
        "--token-file",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="A file that holds a token.  [default: the token in $EVENTCLOUD_TOKEN]",
    )
    @wraps(work)
    def command(
        cloud: str | None, timeout: float, keys: Path | None, token_file: Path | None, **rest: Any
    ) -> int | None:
        return trio.run(partial(work, Client(cloud, timeout, keys, token_file), **rest))

    return command


def session_command(work: Callable[..., Awaitable[int | None]]) -> Callable[..., int | None]:
    """As `client_command`, for a command with nothing to check first: it is given the session."""

    @wraps(work)
    async def connected(client: Client, **arguments: Any) -> int | None:
        async with client.session() as session:
            return await work(session, **arguments)

    return client_command(connected)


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
