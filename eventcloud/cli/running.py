"""What every command that talks to a cloud shares: its connection options, and running on trio."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar

import click
import trio

from eventcloud.cli.options import SECONDS, Parsed
from eventcloud.proxies.connection.locating import find_credentials, find_keys
from eventcloud.proxies.connection.named import read_token
from eventcloud.proxies.connection.session import DEFAULT_TIMEOUT_S, Session, open_session
from eventcloud.waiting import background_tasks
from eventcloud.wire.security.faults import refusal
from eventcloud.wire.security.keys import Keys
from eventcloud.wire.transport.addresses import DEFAULT_ADDRESS

Result = TypeVar("Result")


@dataclass(frozen=True)
class Client:
    """Where the cloud is, and how to prove oneself to it, as the command line said."""

    address: str | None
    timeout_s: float
    keys: Path | None = None
    token_file: Path | None = None

    def session(self, *, offline: bool = False) -> AbstractAsyncContextManager[Session]:
        token = read_token(file, "the file of --token-file") if (file := self.token_file) else None
        environment = find_credentials(self.keys, token, self.address)
        return open_session(self.address, self.timeout_s, environment, offline=offline)

    def refuse_if_byzantine(self, feature: str) -> None:
        """For a command that does something before it connects."""
        if (keys := find_keys(self.keys, self.address)) and Keys.load(keys).byzantine_faults:
            raise refusal(feature)


def client_command(work: Callable[..., Awaitable[int | None]]) -> Callable[..., int | None]:
    """Makes a command of an async function, which is given a `Client` and returns the status.

    It adds the options --cloud, --timeout, --keys and --token-file. The command connects only once
    it has checked what it can by itself.
    """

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
    """Runs a block that SIGINT and SIGTERM end, as if it had finished."""

    async def watch() -> None:
        await anext(signals)
        tasks.cancel_scope.cancel()

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with background_tasks() as tasks:
            tasks.start_soon(watch)
            yield


async def in_thread(work: Callable[..., Result], *arguments: object) -> Result:
    """Runs work that may block on a pipe, so the session stays alive and interrupts get through."""
    return await trio.to_thread.run_sync(work, *arguments, abandon_on_cancel=True)
