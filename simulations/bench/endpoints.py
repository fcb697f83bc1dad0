"""The SPARQL endpoints that the benchmark of queries asks, and the other stores behind them."""

import json
import runpy
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from eventcloud.errors import Error
from eventcloud.limits import MIB
from eventcloud.simulations.bench.flow import run_program
from eventcloud.sparql.results import MEDIA_TYPES

_HEADERS = {"Content-Type": "application/x-www-form-urlencoded", "Accept": MEDIA_TYPES["json"]}
_STARTING_S = 60
_KEPT_BYTES = 16 * MIB
_NUMBER_TYPES = "#integer", "#decimal", "#double", "#float", "#int"


class TimedAnswer(NamedTuple):
    time_ms: float
    """Until its last byte was read."""
    body: bytes | None
    """None if it is too long to keep."""
    size_bytes: int

    def rows(self) -> Counter[Any] | None:
        """Its solutions, with numbers rounded and blank nodes alike, as stores may differ there."""
        if self.body is None:
            return None
        solutions = json.loads(self.body)["results"]["bindings"]
        return Counter(frozenset(map(_cell, each.items())) for each in solutions)


def _cell(binding: tuple[str, dict[str, str]]) -> tuple[str, object]:
    name, term = binding
    if term.get("datatype", "").endswith(_NUMBER_TYPES):
        return name, f"{float(term['value']):.9g}"
    return name, None if term["type"] == "bnode" else term["value"]


def ask_in_turn(
    url: str, queries: list[str], kept_bytes: int | None = _KEPT_BYTES
) -> list[TimedAnswer]:
    """Asks the queries one after another, on one connection. Longer answers are only counted."""
    address, answers = urlsplit(url), []
    with closing(HTTPConnection(address.netloc)) as connection:
        for query in queries:
            form, started = urlencode({"query": query}).encode(), time.perf_counter()
            connection.request("POST", address.path, form, _HEADERS)
            response = connection.getresponse()
            size_bytes = len(body := response.read(kept_bytes))
            while more := response.read(MIB):
                size_bytes += len(more)
            time_ms = 1000 * (time.perf_counter() - started)
            if response.status != 200:
                raise Error(
                    f"{url} answered {response.status}: {body[:300].decode(errors='replace')}"
                )
            answers.append(
                TimedAnswer(time_ms, body if size_bytes == len(body) else None, size_bytes)
            )
    return answers


@contextmanager
def stores_of(
    script: Path, data: Path, names: Sequence[str] = ("virtuoso", "oxigraph")
) -> Iterator[dict[str, str]]:
    """Runs the script's `virtuoso(data)` and `oxigraph(data)`, each of which gives a URL."""
    sys.path.insert(0, str(script.parent))
    try:
        defined = runpy.run_path(str(script))
    finally:
        sys.path.remove(str(script.parent))
    if missing := set(names) - defined.keys():
        raise Error(f"{script} does not define {' or '.join(sorted(missing))}")
    with ExitStack() as stack:
        try:
            urls = {n: stack.enter_context(defined[n](data)) for n in names}
        except (OSError, RuntimeError, subprocess.SubprocessError) as error:
            raise Error(f"{script} could not start its stores: {error}") from None
        yield urls


@contextmanager
def oxigraph_server(program: str, data: Path) -> Iterator[str]:
    """Loads the data into Oxigraph, and runs its server on loopback while the block lasts."""
    with tempfile.TemporaryDirectory() as store:
        run_program(program, "load", "--file", data, "--location", store)
        run_program(program, "optimize", "--location", store)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        serve = [program, "serve-read-only", "--location", store, "--bind", f"127.0.0.1:{port}"]
        with subprocess.Popen(
            [*serve, "--union-default-graph"], stderr=subprocess.DEVNULL
        ) as server:
            try:
                _wait_for(port)
                yield f"http://127.0.0.1:{port}/query"
            finally:
                server.kill()


def _wait_for(port: int) -> None:
    deadline = time.monotonic() + _STARTING_S
    while time.monotonic() < deadline:
        with suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port)).close()
        time.sleep(0.05)
    raise Error("the Oxigraph server did not start")
