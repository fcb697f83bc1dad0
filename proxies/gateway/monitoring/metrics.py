"""GET /metrics, for Prometheus: this gateway's requests, and the cloud's metrics.

No label takes its value from a request, so a client cannot make the series multiply.
"""

from collections.abc import Iterable
from contextlib import ExitStack

import trio
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
)
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eventcloud.proxies.gateway.http.exchange import CLIENT_LEFT, status_in
from eventcloud.proxies.gateway.monitoring.cloud_metrics import cloud_metrics

_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})

_registry = CollectorRegistry()
ProcessCollector(registry=_registry)
_requests = Counter(
    "eventcloud_http_requests",
    "Requests that this gateway answered.",
    ["route", "method", "status"],
    registry=_registry,
)
_durations = Histogram(
    "eventcloud_http_request_duration_seconds",
    "Time until an answer ended, or until a stream opened.",
    ["route"],
    buckets=[0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60],
    registry=_registry,
)
_open_streams = Gauge(
    "eventcloud_http_open_streams", "Streams that are open now.", ["kind"], registry=_registry
)
_event_streams, _websockets = _open_streams.labels("sse"), _open_streams.labels("websocket")


class RequestMetrics:
    """Middleware that counts a request when it ends, or a stream, which may last weeks, as it
    opens.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started_at, status, is_stream = trio.current_time(), None, False

        def count() -> None:
            route = getattr(scope.get("route"), "path", "other")
            method = scope.get("method", "GET")
            method = method if method in _METHODS else "other"
            _requests.labels(route, method, status or CLIENT_LEFT).inc()
            _durations.labels(route).observe(trio.current_time() - started_at)

        async def observing(message: Message) -> None:
            nonlocal status, is_stream
            if status is None:
                status = status_in(message)
                if streams := _streams_joined_by(message):
                    is_stream = True
                    until_end.enter_context(streams.track_inprogress())
                    count()
            await send(message)

        with ExitStack() as until_end:
            try:
                await self._app(scope, receive, observing)
            finally:
                if not is_stream:
                    count()


def _streams_joined_by(message: Message) -> Gauge | None:
    if message["type"] == "websocket.accept":
        return _websockets
    media_type = Headers(raw=list(message.get("headers", ()))).get("content-type", "")
    return _event_streams if media_type.startswith("text/event-stream") else None


class _Scrape(Collector):
    def __init__(self, cloud: list[Metric]) -> None:
        self._cloud = cloud

    def collect(self) -> Iterable[Metric]:
        return [*self._cloud, *_registry.collect()]


async def _metrics(request: Request) -> Response:
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    text = encode(_Scrape(await cloud_metrics(request)))
    return Response(text, headers={"content-type": media_type, "cache-control": "no-store"})


ROUTES: list[BaseRoute] = [Route("/metrics", _metrics)]
