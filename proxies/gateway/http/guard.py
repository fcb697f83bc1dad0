"""Protects the gateway from other sites' web pages: cross-site requests and DNS rebinding.

A browser lets any page send requests to loopback. It says whose they are in Origin or, for plain
GETs, in Sec-Fetch-Site; and a page that rebinds its own name to 127.0.0.1 shows that name in Host.
"""

import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from eventcloud.proxies.gateway.config import AUTHORITY, DNS_NAME, GatewayConfig
from eventcloud.proxies.gateway.http.responses import error_response
from eventcloud.rdf.faults import excerpt
from eventcloud.wire.transport.addresses import is_loopback, split_address


class OriginGuard:
    """Middleware that answers 403 to a request or a WebSocket with a foreign Host or Origin."""

    def __init__(self, app: ASGIApp, config: GatewayConfig) -> None:
        self._app = app
        self._origins = config.allowed_origins
        self._hosts = {_host_in(origin.partition("://")[2]) for origin in self._origins} - {""}
        self._is_secure = config.keys is not None
        self._listen_host = split_address(config.listen)[0].lower()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        cause = self._reason_to_refuse(scope, Headers(scope=scope))
        await (error_response(403, cause) if cause else self._app)(scope, receive, send)

    def _reason_to_refuse(self, scope: Scope, headers: Headers) -> str | None:
        authority = headers.get("host", "localhost").lower()
        if not self._is_ours(_host_in(authority), scope):
            return f"this gateway does not answer to the Host '{excerpt(authority)}'"
        origin = headers.get("origin")
        if origin is not None and not _is_senders_name(origin):
            own = f"{'https' if self._is_secure else 'http'}://{authority}"
            if origin.lower() in (own, *self._origins) or "*" in self._origins:
                return None
            return f"the origin '{excerpt(origin)}' is not allowed; see --allow-origin"
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        opens_console = scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
        if is_foreign and not opens_console:
            return "a request from another site must name an allowed Origin; see --allow-origin"
        return None

    def _is_ours(self, host: str, scope: Scope) -> bool:
        """Whether the Host names this gateway.

        Over TLS the certificate settles it, and beyond loopback we cannot know our names.
        """
        if not host:
            return False
        if self._is_secure or not is_loopback(scope["server"][0]):
            return True
        return is_loopback(host) or host == self._listen_host or host in self._hosts


def _is_senders_name(origin: str) -> bool:
    """CloudEvents senders put their DNS name in Origin. A browser puts a URL there, or "null"."""
    return "." in origin and re.fullmatch(DNS_NAME, origin) is not None


def _host_in(authority: str) -> str:
    match = re.fullmatch(AUTHORITY, authority)
    return match[1].strip("[]") if match else ""
