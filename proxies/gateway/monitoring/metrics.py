"""Records this gateway's requests, in the access log and in metrics, and serves GET /metrics.

The log has the path but not the parameters or the headers, where tokens and users' data travel. No
metric's label takes its value from a request, so a client cannot make the series multiply.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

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
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eventcloud.proxies.gateway.monitoring.cloud_metrics import cloud_metrics

_access_log = logging.getLogger("eventcloud.gateway.access")
_LINE = "%(client)s %(method)s %(path)s %(status)d %(size_bytes)d bytes %(duration_ms)g ms"
_LOGGED_PATH_BYTES = 200
_CLIENT_LEFT = 499
_IMPLIED_STATUSES = {"websocket.accept": 101, "websocket.close": 403}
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


@dataclass(eq=False)
class RequestRecorder:
    """Middleware that logs and counts each request as it ends, and marks its response `nosniff`.

    A stream may last for weeks, so it is counted as it opens.
    """

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started_at, method = trio.current_time(), scope.get("method", "GET")
        status, size_bytes, streams = None, 0, None

        def count() -> None:
            route = getattr(scope.get("route"), "path", "other")
            label = method if method in _METHODS else "other"
            _requests.labels(route, label, status or _CLIENT_LEFT).inc()
            _durations.labels(route).observe(trio.current_time() - started_at)

        async def observing(message: Message) -> None:
            nonlocal status, size_bytes, streams
            size_bytes += len(message.get("body", b""))
            if status is None:
                status = message.get("status") or _IMPLIED_STATUSES.get(message["type"])
                if "status" in message:
                    MutableHeaders(scope=message).setdefault("x-content-type-options", "nosniff")
                if streams := _streams_joined_by(message):
                    streams.inc()
                    count()
            await send(message)

        try:
            await self.app(scope, receive, observing)
        finally:
            if streams:
                streams.dec()
            else:
                count()
            fields = {
                "method": method,
                "path": scope["raw_path"][:_LOGGED_PATH_BYTES].decode(),  # still percent-encoded
                "status": status or _CLIENT_LEFT,
                "size_bytes": size_bytes,
                "duration_ms": round((trio.current_time() - started_at) * 1000, 1),
                "client": scope["client"][0],
            }
            _access_log.info(_LINE, fields, extra={"fields": fields})


def _streams_joined_by(message: Message) -> Gauge | None:
    if message["type"] == "websocket.accept":
        return _websockets
    media_type = Headers(raw=list(message.get("headers", ()))).get("content-type", "")
    return _event_streams if media_type.startswith("text/event-stream") else None


@dataclass(eq=False)
class _Scrape(Collector):
    cloud: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return [*self.cloud, *_registry.collect()]


async def _metrics(request: Request) -> Response:
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    text = encode(_Scrape(await cloud_metrics(request)))
    return Response(text, headers={"content-type": media_type, "cache-control": "no-store"})


ROUTES: list[BaseRoute] = [Route("/metrics", _metrics)]
