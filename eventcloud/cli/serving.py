"""What the commands that serve have in common: their options, their logs and their guard.

A log record is one line, whatever text it holds. It may have `extra={"fields": {…}}`.
"""

import json
import logging
import os
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import click

from eventcloud.cli.options import Parsed
from eventcloud.cli.output import printable
from eventcloud.errors import InputError
from eventcloud.wire.addresses import is_loopback, join_address, split_address

_Command = TypeVar("_Command", bound=Callable[..., Any])

ADDRESS = Parsed("host:port", lambda text: join_address(*split_address(text)))
FOLDER = click.Path(file_okay=False, path_type=Path)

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
_insecure_option = click.option(
    "--insecure", is_flag=True, help="Allow serving beyond loopback without --keys."
)
_supervised_option = click.option("--supervised", is_flag=True, hidden=True)


def server_options(command: _Command) -> _Command:
    """Adds the parameters keys, insecure, log_format and supervised."""
    return keys_option(_insecure_option(log_format_option(_supervised_option(command))))


def refuse_exposure(address: str | None, keys: Path | None, insecure: bool) -> None:
    if address and not (keys or insecure or is_loopback(split_address(address)[0])):
        raise InputError(
            f"{address} is beyond loopback, and without keys anyone could read and change the "
            "cloud.\nGive --keys DIR (see `eventcloud keys --help`), or --insecure."
        )


def become_server(supervised: bool, log_format: str) -> None:
    start_logging(log_format, brief=supervised)
    if supervised:
        threading.Thread(target=_exit_with_launcher, daemon=True).start()


def start_logging(log_format: str, *, brief: bool) -> None:
    """A brief log has only warnings and errors, and as text only their messages."""
    handler = logging.StreamHandler()
    layout = "%(message)s" if brief else "%(asctime)s %(levelname)s %(message)s"
    handler.setFormatter(_JsonLine() if log_format == "json" else _TextLine(layout))
    logging.basicConfig(handlers=[handler], level=logging.WARNING if brief else logging.INFO)
    logging.captureWarnings(True)
    logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs URLs, which may hold secrets


class _TextLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {}).items()
        pairs = (
            f"{name}={json.dumps(value, ensure_ascii=False, default=str)}" for name, value in fields
        )
        return printable(" ".join([super().format(record), *pairs]))


class _JsonLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
            **getattr(record, "relayed", {}),
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields, default=str)


def _exit_with_launcher() -> None:
    """Abrupt, so that the folder is free for the next launcher. Storage is made to survive it."""
    while os.read(0, 1):
        pass
    os._exit(1)
