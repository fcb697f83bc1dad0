"""The benchmark of queries: six kinds, on a cloud and optionally on an Oxigraph server."""

import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from eventcloud.errors import Error
from eventcloud.local import local
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.simulations.bench import workload
from eventcloud.simulations.bench.flow import run_program

Ask = Callable[[str], int]
"""Runs a query, reads all its rows, and returns how many there are."""

_PROLOGUE = "".join(f"PREFIX {name}: <{COMMON_PREFIXES[name]}> " for name in ("sosa", "xsd"))
_PROLOGUE += "BASE <http://example.org/> "
_READING = "?obs sosa:madeBySensor ?sensor ; sosa:hasResult ?result . ?result <value> ?value"
_MINUTE = '"2026-01-01T00:{:02}:00Z"^^xsd:dateTime'
_SELECTIVE_REPEATS, _WHOLE_REPEATS = 50, 3
_STARTING_S = 60


def _queries(turn: int) -> dict[str, str]:
    """The selective ones give as many rows at any size, and ask for something else each turn."""
    observation = f"<obs/{turn * 7}>"
    minute = f"?time >= {_MINUTE.format(turn)} && ?time < {_MINUTE.format(turn + 1)}"
    return {
        "point": f"SELECT ?time {{ {observation} sosa:resultTime ?time }}",
        "star": f"""SELECT * {{ {observation} sosa:resultTime ?time ; sosa:madeBySensor ?sensor ;
            sosa:observedProperty ?property ; sosa:hasFeatureOfInterest ?road }}""",
        "path": f"SELECT ?value {{ {observation} sosa:hasResult/<value> ?value }}",
        "range": f"SELECT ?obs {{ ?obs sosa:resultTime ?time FILTER({minute}) }}",
        "scan": "SELECT ?obs ?time { ?obs sosa:resultTime ?time }",
        "aggregate": f"SELECT ?sensor (AVG(?value) AS ?mean) {{ {_READING} }} GROUP BY ?sensor",
    }


def compare(events: int, peers: int, oxigraph: str | None) -> list[dict[str, object]]:
    """A row for each kind of query, with its median time on each server."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with (data := folder / "events.nq").open("w", encoding="utf-8") as file:
            file.writelines(map(workload.event, range(events)))
        store = stack.enter_context(local(peers=peers)).putget()
        store.put(data)
        servers: dict[str, Ask] = {"eventcloud": lambda text: len(store.query(text))}
        if oxigraph:
            servers["oxigraph"] = stack.enter_context(_oxigraph(oxigraph, data, folder / "store"))
        return [_time(kind, servers) for kind in _queries(0)]


def _time(kind: str, servers: dict[str, Ask]) -> dict[str, object]:
    times_ms: dict[str, list[float]] = {name: [] for name in servers}
    for turn in range(_WHOLE_REPEATS if kind in ("scan", "aggregate") else _SELECTIVE_REPEATS):
        rows = set()
        for name, ask in servers.items():
            started = time.perf_counter()
            rows.add(ask(_PROLOGUE + _queries(turn)[kind]))
            times_ms[name].append(1000 * (time.perf_counter() - started))
        if len(rows) > 1:
            raise Error(f"the servers disagree on the {kind} query's rows: {sorted(rows)}")
    ours, *theirs = map(median, times_ms.values())
    figures: dict[str, object] = {"query": kind, "rows": rows.pop(), "ms": round(ours, 2)}
    for other in theirs:
        figures |= {"oxigraph_ms": round(other, 2), "ratio": round(ours / other, 2)}
    return figures


@contextmanager
def _oxigraph(program: str, data: Path, store: Path) -> Iterator[Ask]:
    """Loads the data into Oxigraph, and runs its server on loopback while the block lasts."""
    run_program(program, "load", "--file", data, "--location", store)
    run_program(program, "optimize", "--location", store)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve = ["serve-read-only", "--location", str(store), "--bind", f"127.0.0.1:{port}"]
    server = subprocess.Popen([program, *serve, "--union-default-graph"], stderr=subprocess.DEVNULL)
    with server, closing(HTTPConnection("127.0.0.1", port)) as connection:

        def ask(text: str) -> int:
            headers = {"Content-Type": "application/sparql-query", "Accept": "application/json"}
            connection.request("POST", "/query", text.encode(), headers)
            return len(json.load(connection.getresponse())["results"]["bindings"])

        try:
            _wait_for(connection)
            yield ask
        finally:
            server.kill()


def _wait_for(connection: HTTPConnection) -> None:
    deadline = time.monotonic() + _STARTING_S
    while time.monotonic() < deadline:
        with suppress(ConnectionRefusedError):
            return connection.connect()
        time.sleep(0.05)
    raise Error("the Oxigraph server did not start")
