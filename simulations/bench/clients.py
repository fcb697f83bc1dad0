"""The benchmarks of many small writers: clients that each wait for one write before the next.

Each is a thread of this process, with a connection of its own.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit

from eventcloud.errors import Error
from eventcloud.local import LocalCloud, local
from eventcloud.proxies.cloud import connect
from eventcloud.simulations.bench import workload
from eventcloud.simulations.bench.flow import Case, Figures, check_counts, receive, subscribe

_Write = Callable[[str, str], object]
"""Is given an event's text, and its graph."""


def measure(case: Case) -> Figures:
    """With `replace`, each client keeps its newest event in a graph of its own."""
    clients, is_http = range(case.clients), case.via == "http"
    graphs = [workload.example(f"state/{client}") for client in clients]
    texts = [
        workload.event(number, graphs[number % case.clients] if case.replace else None)
        for number in range(case.events)
    ]
    with (
        local(peers=case.peers, http_port=0 if is_http else None) as cloud,
        ThreadPoolExecutor(case.clients + 1) as threads,
        ExitStack() as connections,
    ):
        subscribe(subscriber := cloud.subscriber(), case.subscriptions)
        opened = _over_http if is_http else _in_python
        writes = [connections.enter_context(opened(cloud, n, case.replace)) for n in clients]

        def work(client: int) -> None:
            for text in texts[client :: case.clients]:
                writes[client](text, graphs[client][1:-1])

        expected, started = _matches(case), time.perf_counter()
        received = threads.submit(receive, subscriber, expected)
        list(threads.map(work, clients))
        received.result()
        seconds = time.perf_counter() - started
        kept = min(case.clients, case.events) if case.replace else case.events
        check_counts(cloud, kept, expected)
    return {"events_per_s": case.events / seconds, "matches": expected}


def _matches(case: Case) -> int:
    """A replace notifies only of a solution that its graph did not have just before."""
    if not case.replace or case.subscriptions > 1:
        return workload.matches(case.events, case.subscriptions)
    speed, fast = workload.speed, filter(workload.is_fast, range(case.events))
    return sum(n < case.clients or speed(n) != speed(n - case.clients) for n in fast)


@contextmanager
def _over_http(cloud: LocalCloud, client: int, replace: bool) -> Iterator[_Write]:
    with closing(HTTPConnection(urlsplit(cloud.url or "").netloc)) as connection:

        def write(text: str, graph: str) -> None:
            method, path = "POST", f"/events?source=source-{client}"
            if replace:
                method, path = "PUT", f"/graphs?graph={quote(graph)}"
            connection.request(method, path, text.encode(), {"content-type": "application/n-quads"})
            response = connection.getresponse()
            if (body := response.read()) and response.status >= 300:
                raise Error(f"{method} {path} gave {response.status}: {body.decode()}")

        yield write


@contextmanager
def _in_python(cloud: LocalCloud, client: int, replace: bool) -> Iterator[_Write]:
    with connect(cloud.launcher.address) as own:
        if replace:
            store = own.putget()
            yield lambda text, graph: store.put(text, "nquads", graph=graph, replace=True)
        else:
            source = own.publisher(f"source-{client}")
            yield lambda text, _: source.publish(text, "nquads").wait()
