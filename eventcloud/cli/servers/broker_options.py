"""The options of `bridge` that only brokers know."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from eventcloud.cli.inputs import reading_options
from eventcloud.cli.lifting import lifting_options
from eventcloud.cli.options import TEXT
from eventcloud.proxies.bridges.brokers import MQTT_VERSIONS
from eventcloud.proxies.publishing.files.reader import FileReader
from eventcloud.proxies.publishing.lifting import local_template

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def broker_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options of `bridge` that are for MQTT and NATS."""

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
    @click.option(
        "--mqtt-version",
        type=click.Choice(MQTT_VERSIONS),
        help="[default: 5, unless the broker lacks it]",
    )
    @click.option("--broker-ca", type=_FILE, help="The authority of the broker's certificate.")
    @click.option("--broker-cert", type=_FILE, help="A client certificate and its key, as PEM.")
    @click.option(
        "--broker-password-file",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="A file that holds the password.  [default: the one in $EVENTCLOUD_BROKER_PASSWORD]",
    )
    @wraps(command)
    def with_options(file_reader: FileReader, **rest: Any) -> Any:
        given = file_reader.template
        return command(
            format=file_reader.format,
            base=file_reader.base,
            contexts=file_reader.contexts,
            context=file_reader.declared,
            template=given and (local_template(given, file_reader.base) or given),
            lift=dict(file_reader.lift)
            | ({"encode_iris": True} if given and file_reader.encode_iris else {}),
            **rest,
        )

    return reading_options(lifting_options(with_options, for_files=False), may_declare=True)
