"""One server process of a local cloud: starting it, reading its output, and ending it."""

import json
import logging
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from eventcloud.wire.transport.addresses import split_address

log = logging.getLogger(__package__)

HOST = "127.0.0.1"
_STOP_S = 5.0


@dataclass
class Child:
    """What the launcher knows of one server: a tracker, a peer, a gateway or the bridges."""

    name: str
    folder: Path | None
    port: int
    pid: int | None = None
    is_ready: bool = False
    has_left: bool = False
    is_migrating: bool = False
    """From its first report of progress until it is ready, or has ended."""
    failure: str = ""
    """Why it last stopped, until it is ready again."""

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"


async def run_once(child: Child, arguments: list[str], on_ready: Callable[[], None]) -> str:
    """Runs the server's process to its end, and returns why it ended."""
    process, cause = await _spawn(arguments), ""
    child.pid = process.pid
    assert process.stdio is not None
    async with process.stdio:
        try:
            async for line in _lines(process.stdio):
                word, _, rest = line.partition(" ")
                if line.startswith("{"):
                    _relay(child, line)
                elif word == "ready":
                    place = rest.split()[-1]
                    child.port = split_address(place)[1] if ":" in place else 0
                    child.is_ready, child.is_migrating, child.failure = True, False, ""
                    on_ready()
                elif word == "left":
                    child.has_left = True
                elif cause or word == "error:":
                    cause = f"{cause} {line}" if cause else rest
                else:
                    log.warning("%s: %s", child.name, line)
            status = await process.wait()
        finally:
            child.is_migrating = False
            await _end(process)
    return cause or (f"killed by signal {-status}" if status < 0 else f"exit status {status}")


def _relay(child: Child, line: str) -> None:
    """Logs a child's record. Children log in JSON, so no user's text can pass for `ready`."""
    try:
        fields = json.loads(line)
        level = logging.getLevelNamesMapping()[fields["level"].upper()]
        text = "\n".join(fields[name] for name in ("message", "exception") if name in fields)
    except (ValueError, KeyError):
        fields, level, text = {}, logging.WARNING, line
    progress = {"percent": fields["percent"]} if "percent" in fields else {}
    child.is_migrating |= bool(progress)
    extra = {"fields": progress, "relayed": fields | {"process": child.name}}
    log.log(level, "%s: %s", child.name, text, extra=extra)


def if_free(port: int) -> int:
    """The port if nothing listens on it, and else 0, which stands for any."""
    with suppress(OSError, OverflowError), socket.create_server((HOST, port)):
        return port
    return 0


async def _spawn(arguments: list[str]) -> trio.Process:
    """Starts `eventcloud`. It exits when its stdin closes, and so never outlives this process."""
    environment, root = dict(os.environ), Path(__file__).parents[2]
    for name in "EVENTCLOUD_KEYS", "EVENTCLOUD_TOKEN":
        environment.pop(name, None)
    if not root.name.endswith("-packages"):  # a checkout, which the child may not find by itself
        paths = [str(root), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return await trio.lowlevel.open_process(
        # -P keeps the modules of the working folder from shadowing ours.
        [sys.executable, "-P", "-m", "eventcloud", *arguments, "--supervised", "--log-format=json"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        start_new_session=True,  # a Ctrl-C, in a notebook above all, is not meant for the children
    )


async def _lines(stream: trio.abc.ReceiveStream) -> AsyncIterator[str]:
    unfinished = b""
    async for chunk in stream:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        for line in lines:
            yield line.decode(errors="replace")


async def _end(process: trio.Process) -> None:
    with trio.CancelScope(shield=True):
        process.terminate()
        with trio.move_on_after(_STOP_S):
            await process.wait()
        process.kill()
        await process.wait()
