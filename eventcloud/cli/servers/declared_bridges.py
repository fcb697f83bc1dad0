"""`bridge --all`, which runs the bridges that a cloud's set-up declares."""

import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import wraps
from math import inf
from pathlib import Path
from typing import Any

import click
import trio
from click.core import ParameterSource

from eventcloud.cli.options import Parsed
from eventcloud.cli.output import write
from eventcloud.cli.running import Client, until_signalled
from eventcloud.cli.servers.options import log_format_option
from eventcloud.cli.servers.process import become_server
from eventcloud.proxies.bridges.declared import DeclaredBridges
from eventcloud.proxies.bridges.pump import wait_for_cloud
from eventcloud.tuning import tune_interpreter
from eventcloud.waiting import task_group

log = logging.getLogger(__name__)

_OWN = "run_all", "allowed_hosts", "cloud", "keys", "token_file", "log_format", "supervised"


def or_all_declared(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --all and its options. Without it, the command runs one bridge, and needs both ends."""
    path = click.Path(path_type=Path)

    @click.option("--all", "run_all", is_flag=True, help="Run the cloud's declared bridges.")
    @click.option(
        "--allow-host",
        "allowed_hosts",
        type=Parsed("host"),
        multiple=True,
        help="For --all: a host that they may call. Repeatable.",
    )
    @click.option("--cloud", type=Parsed("address"), help="For --all.  [default: $EVENTCLOUD]")
    @click.option("--keys", type=path, metavar="PATH", help="For --all: its CA certificate.")
    @click.option("--token-file", type=path, metavar="FILE", help="For --all: an admin token.")
    @log_format_option
    @click.option("--supervised", is_flag=True, hidden=True)
    @wraps(command)
    def either(**given: Any) -> None:
        context, own = click.get_current_context(), {name: given.pop(name) for name in _OWN}
        for each in context.command.params:
            is_given = context.get_parameter_source(each.name or "") is ParameterSource.COMMANDLINE
            if is_given and (each.name in _OWN) != own["run_all"] and each.name != "timeout":
                cause = "cannot be combined with" if own["run_all"] else "needs"
                raise click.UsageError(f"{each.opts[0]} {cause} --all.")
        if not own["run_all"]:
            for side in (side for side in ("from", "to") if given[f"{side}_end"] is None):
                raise click.UsageError(f"Missing option '--{side}'.")
            command(**given)
            return
        if not own["allowed_hosts"]:
            raise click.UsageError("--all needs --allow-host, for each host that it may call.")
        become_server(own["supervised"], own["log_format"])
        tune_interpreter()
        client = Client(own["cloud"], given["timeout"], own["keys"], own["token_file"])
        trio.run(_run_all, client, own["allowed_hosts"])

    return either


async def _run_all(client: Client, allowed_hosts: tuple[str, ...]) -> None:
    async with until_signalled(), AsyncExitStack() as stack:
        session = await wait_for_cloud(stack, client.session, inf, "the cloud", log.warning)
        async with task_group() as tasks:
            await tasks.start(DeclaredBridges(session, allowed_hosts).run)
            write("ready to run the declared bridges\n")
