"""Puts the gateway together: its routes, what wraps them, and its background work."""

import ssl
from pathlib import Path
from typing import NoReturn

import trio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp

from eventcloud.proxies.connection.locating import secured
from eventcloud.proxies.connection.session import follow_revocations
from eventcloud.proxies.gateway.config import GatewayConfig
from eventcloud.proxies.gateway.http.guard import OriginGuard
from eventcloud.proxies.gateway.http.responses import ErrorResponses, error_response
from eventcloud.proxies.gateway.monitoring import console, metrics
from eventcloud.proxies.gateway.monitoring.health import Health
from eventcloud.proxies.gateway.routes import (
    admin,
    events,
    graphs,
    groups,
    sepa,
    setup,
    sparql,
    sse,
    subscriptions,
)
from eventcloud.proxies.gateway.server import serve
from eventcloud.proxies.gateway.sessions import Gateway
from eventcloud.proxies.gateway.webhooks.delivery import deliver_all
from eventcloud.waiting import task_group
from eventcloud.wire.security.keys import Keys
from eventcloud.wire.transport.network import Environment, TcpNetwork

_FEATURES = admin, console, events, graphs, sparql, sepa, metrics, sse, groups, subscriptions, setup


async def run_gateway(
    config: GatewayConfig, *, task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED
) -> NoReturn:
    """Runs a gateway. It reports its address once it listens, whether or not the cloud is there."""
    tls = _https_context(config.keys) if config.keys else None
    address, listener = await TcpNetwork().listen(config.listen)
    async with task_group() as tasks:
        environment = secured(Environment(), config.keys, None)
        if config.keys and not environment.credentials:  # there no one peer's word revokes
            tasks.start_soon(follow_revocations, config.cloud, environment)
        gateway = Gateway(config, tasks, environment)
        tasks.start_soon(deliver_all, gateway)
        app = _app_of(gateway, _start_soap(gateway) if config.soap else [])
        task_status.started(address)
        await serve(app, listener, tls)


def _https_context(keys: Path) -> ssl.SSLContext:
    context = Keys.load(keys).server_context()
    context.verify_mode = ssl.CERT_NONE  # callers show tokens; a browser would ask its user
    return context


def _start_soap(gateway: Gateway) -> list[BaseRoute]:
    from eventcloud.proxies.gateway.soap import routes, subscriptions

    gateway.tasks.start_soon(subscriptions.remove_terminated, gateway)
    return routes.ROUTES


def _app_of(gateway: Gateway, optional: list[BaseRoute]) -> ASGIApp:
    health = Route("/healthz", Health(gateway).answer)
    app = Starlette(
        routes=[health, *optional, *(r for each in _FEATURES for r in each.ROUTES)],
        middleware=[
            Middleware(OriginGuard, gateway.config),
            Middleware(
                CORSMiddleware,
                allow_origins=gateway.config.allowed_origins,
                allow_methods=["*"],
                allow_headers=["*"],
                allow_private_network=True,
                expose_headers=["Location", "Retry-After"],
            ),
            Middleware(ErrorResponses),
        ],
        exception_handlers={HTTPException: _no_route},
    )
    app.state.gateway = gateway
    return metrics.RequestRecorder(app)


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return error_response(error.status_code, error.detail, error.headers)
