"""The gateway's options that `up` takes too."""

import click

from eventcloud.cli.options import Parsed
from eventcloud.proxies.gateway.config import checked_origin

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
