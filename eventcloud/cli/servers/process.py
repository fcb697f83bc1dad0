"""A server's process: its log, its limit of open files, and its exit when its launcher is gone.

A log record is one line, whatever text it holds. It may have `extra={"fields": {…}}`.
"""

import json
import logging
import os
import resource
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from eventcloud.cli.output import STDERR, printable, write
from eventcloud.cli.progress import new_bars
from eventcloud.cli.running import until_signalled
from eventcloud.times import show_time
from eventcloud.waiting import task_group


def become_server(supervised: bool, log_format: str) -> None:
    """Starts logging and raises the limit of open files. If supervised, it ends with its parent."""
    start_logging(log_format, brief=supervised)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if supervised:
        threading.Thread(target=_exit_with_launcher, daemon=True).start()


async def serve(kind: str, run: Callable[..., Awaitable[object]], *arguments: object) -> None:
    """Runs a server until a signal ends it, and says `ready` once it has reported its address."""
    async with until_signalled(), task_group() as tasks:
        write(f"ready {kind} at {await tasks.start(run, *arguments)}\n")


def start_logging(log_format: str, *, brief: bool) -> None:
    """Logs to stderr. A brief log has only warnings and errors, and as text only the messages."""
    has_bars = log_format != "json" and os.isatty(STDERR)
    handler = _Bars() if has_bars else logging.StreamHandler()
    layout = "%(message)s" if brief else "%(asctime)s %(levelname)s %(message)s"
    handler.setFormatter(_JsonLine() if log_format == "json" else _TextLine(layout))
    logging.basicConfig(handlers=[handler], level=logging.WARNING if brief else logging.INFO)
    logging.captureWarnings(True)
    logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs URLs, which may hold secrets


class _Bars(logging.Handler):
    """Writes to stderr, and shows records that have a `percent` as a bar for each message."""

    def __init__(self) -> None:
        super().__init__()
        self._bars = new_bars()

    def emit(self, record: logging.LogRecord) -> None:
        bars, percent = self._bars, getattr(record, "fields", {}).get("percent")
        if percent is None:
            bars.console.out(self.format(record), highlight=False)
            return
        text = printable(record.getMessage())
        task = next((each.id for each in bars.tasks if each.description == text), None)
        task = bars.add_task(text, amount="") if task is None else task
        bars.update(task, completed=percent, amount=f"{percent}%")
        if percent == 100:
            bars.remove_task(task)
        if bars.tasks:
            bars.start()
        else:
            bars.stop()

    def close(self) -> None:
        self._bars.stop()
        super().close()


class _TextLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {}).items()
        pairs = (
            f"{name}={json.dumps(value, ensure_ascii=False, default=str)}" for name, value in fields
        )
        return printable(" ".join([super().format(record), *pairs]))


class _JsonLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": show_time(datetime.fromtimestamp(record.created, UTC)),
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
    """Exits once stdin closes. It is abrupt, to free the folder; storage survives that."""
    while os.read(0, 1):
        pass
    os._exit(1)
