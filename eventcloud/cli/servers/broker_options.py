"""The options of `bridge` that only brokers know."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from eventcloud.cli.inputs import Reading, reading_options
from eventcloud.cli.options import TEXT

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def broker_options(command: Callable[..., Any]) -> Callable[..., Any]:
    @click.option(
        "--json-context",
        type=_FILE,
        help="From a broker: the JSON-LD context that lifts plain JSON payloads.",
    )
    @click.option(
        "--source",
        type=TEXT,
        metavar="TEMPLATE",
        help="From a broker: each message's source; {1}, {2}… are its topic's levels.  "
        "[default: {topic}]",
    )
    @click.option(
        "--notifications",
        is_flag=True,
        help="To a broker: send each notification as JSON, in place of its event.",
    )
    @click.option("--retain", is_flag=True, help="To MQTT: have each topic's last message kept.")
    @click.option("--broker-ca", type=_FILE, help="The authority of the broker's certificate.")
    @click.option("--broker-cert", type=_FILE, help="A client certificate and its key, as PEM.")
    @click.option(
        "--broker-password-file",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="A file that holds the password.  [default: the one in $EVENTCLOUD_BROKER_PASSWORD]",
    )
    @wraps(command)
    def with_options(reading: Reading, **rest: Any) -> Any:
        return command(
            format=reading.format,
            base=reading.base,
            contexts=reading.contexts,
            context=reading.declared,
            **rest,
        )

    return reading_options(with_options, may_declare=True)
