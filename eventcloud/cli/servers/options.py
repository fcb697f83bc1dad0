"""The options that several servers take, and their checks."""

from collections.abc import Callable
from functools import wraps
from importlib.util import find_spec
from typing import Any

import click

from eventcloud.cli.options import FOLDER, Parsed
from eventcloud.cli.servers.process import become_server
from eventcloud.errors import InputError
from eventcloud.proxies.gateway.config import checked_origin
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.security.faults import FAULTS
from eventcloud.wire.transport.addresses import is_loopback, join_address, split_address

ADDRESS = Parsed("host:port", lambda text: join_address(*split_address(text)))
_MOST_ELASTIC_PEERS = 256  # as many as a peer keeps load reports of

keys_option = click.option(
    "--keys",
    type=FOLDER,
    metavar="DIR",
    envvar="EVENTCLOUD_KEYS",
    help="Use TLS and demand tokens, with a folder that `eventcloud keys` made.  "
    "[default: $EVENTCLOUD_KEYS]",
)
log_format_option = click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="Either way, a record is one line on stderr.",
)

replicas_option = click.option(
    "--replicas",
    type=click.IntRange(1, 10),
    metavar="N",
    help="Copies of each zone, if this founds the cloud. `eventcloud settings` changes it later.  "
    f"[default: {Settings().replicas}, or 4 with --faults byzantine]",
)
faults_option = click.option(
    "--faults",
    type=click.Choice(FAULTS),
    help="With byzantine, the cloud stays right while under a third of its replicas cheat. It "
    "needs --keys.  [default: what the keys are for, or crash]",
)
allow_host_option = click.option(
    "--allow-host",
    "allowed_hosts",
    type=Parsed("host"),
    multiple=True,
    help="A host to call for LOAD, SERVICE and JSON-LD contexts, and under `up` for bridges. "
    "Repeatable.",
)

min_peers_option = click.option(
    "--min-peers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Release no peers below this, nor below the replicas.  [default: 3]",
)
max_peers_option = click.option(
    "--max-peers",
    type=click.IntRange(1, _MOST_ELASTIC_PEERS),
    metavar="N",
    help="Add peers under sustained load, up to this many, and release them afterwards.",
)

allow_origin_option = click.option(
    "--allow-origin",
    "allowed_origins",
    type=Parsed("origin", checked_origin),
    multiple=True,
    help="A site whose pages may call the gateway, such as https://app.example. Repeatable.",
)
allow_webhook_option = click.option(
    "--allow-webhook",
    "webhook_hosts",
    type=Parsed("host"),
    multiple=True,
    help="A host that webhooks may be sent to. Repeatable.",
)


def _check_soap(_: click.Context, __: click.Parameter, is_wanted: bool) -> bool:
    if is_wanted and not find_spec("lxml"):
        raise InputError("--soap needs an extra: pip install '.[soap]'")
    return is_wanted


soap_option = click.option(
    "--soap",
    is_flag=True,
    callback=_check_soap,
    help="Serve WS-BaseNotification and WS-Eventing at /soap.",
)


def server_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options of every server, and prepares the process. Only `keys` is passed on."""

    @keys_option
    @click.option("--insecure", is_flag=True, help="Allow serving beyond loopback without --keys.")
    @log_format_option
    @click.option("--supervised", is_flag=True, hidden=True)
    @wraps(command)
    def as_server(insecure: bool, log_format: str, supervised: bool, **given: Any) -> None:
        for address in given["listen"], given.get("advertise"):
            if address and not (
                given["keys"] or insecure or is_loopback(split_address(address)[0])
            ):
                raise InputError(
                    f"{address} is beyond loopback, and without keys anyone could read and change "
                    "the cloud.\nGive --keys DIR (see `eventcloud keys --help`), or --insecure."
                )
        become_server(supervised, log_format)
        command(**given)

    return as_server


def checked_range(least: int | None, most: int | None, usual: int = 3) -> tuple[int, int] | None:
    """The fewest and the most peers of an elastic cloud, or None for one of a fixed size."""
    if most is None:
        if least is not None:
            raise InputError("--min-peers needs --max-peers")
        return None
    if least is not None and least > most:
        raise InputError(f"--min-peers {least} is more than --max-peers {most}")
    return least or min(usual, most), most
