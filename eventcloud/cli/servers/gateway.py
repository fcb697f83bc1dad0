"""The command that runs the HTTP gateway."""

from typing import Any

import click
import trio

from eventcloud.cli.options import SECONDS, Parsed
from eventcloud.cli.servers.options import (
    ADDRESS,
    allow_origin_option,
    allow_webhook_option,
    server_options,
    soap_option,
)
from eventcloud.cli.servers.process import serve
from eventcloud.proxies.connection.locating import find_addresses
from eventcloud.proxies.gateway.config import GatewayConfig
from eventcloud.tuning import tune_interpreter
from eventcloud.wire.transport.addresses import DEFAULT_ADDRESS


@click.command()
@click.option("--listen", type=ADDRESS, default="127.0.0.1:7680", help="Port 0 takes any.")
@click.option(
    "--cloud",
    type=Parsed("address"),
    help="HOST:PORT of a tracker or a peer; join several with commas.  "
    f"[default: $EVENTCLOUD, else {DEFAULT_ADDRESS}]",
)
@allow_origin_option
@allow_webhook_option
@soap_option
@click.option(
    "--timeout",
    type=SECONDS,
    default=f"{GatewayConfig.timeout_s:g}",
    help="How long a request waits while a zone is unavailable.",
)
@server_options
def gateway(cloud: str | None, timeout: float, **given: Any) -> None:
    """Run an HTTP gateway: SPARQL, publishing, subscribing and the console.

    It stores nothing, so any number may run. It answers 503 while the cloud is away.

    \b
    Examples:
      eventcloud gateway --listen 127.0.0.1:7680
      eventcloud gateway --listen 0.0.0.0:7680 --keys keys --allow-origin https://app.example
    """
    from eventcloud.proxies.gateway.app import run_gateway

    config = GatewayConfig(cloud=",".join(find_addresses(cloud)), timeout_s=timeout, **given)
    tune_interpreter()
    trio.run(serve, "gateway", run_gateway, config)
