"""Gives a subscription its webhook, and signs the calls as Standard Webhooks specifies."""

import hmac
from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping
from secrets import token_bytes
from typing import Any

import httpx

from eventcloud.errors import AccessError, InputError
from eventcloud.proxies.admin.operations import find_mailbox
from eventcloud.proxies.connection.arguments import check_type
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.opener import Opener
from eventcloud.subscription_options import OPTIONS, parse_options, spelling
from eventcloud.wire.messages.webhooks import Webhook, webhook_of
from eventcloud.wire.security.hosts import destination, is_allowed

_PREFIX = "whsec_"
_FOR_READERS = {"trust", *(name for name, option in OPTIONS.items() if option.for_reader)}
_LONGEST_URL = 2048
_LONGEST_SECRET = 256


def webhook_for(url: str, secret: str | None, held: Webhook | None) -> tuple[Webhook, str | None]:
    """The webhook, and its secret if that is new. It keeps its old one while its URL stays."""
    checked_url(url)
    if held and (secret == held.secret if secret else url == held.url):
        return Webhook("webhook", url, held.secret), None
    made_up = None if secret is not None else new_secret()
    return Webhook("webhook", url, made_up or checked_secret(secret or "")), made_up


async def subscribe_webhook(
    opener: Opener, query: str, url: str, secret: str | None, given: Mapping[str, Any]
) -> tuple[Inbox, str | None]:
    """Subscribes for a gateway to deliver. Also returns the secret, if it made one up."""
    check_type("webhook", url, str, "a URL")
    check_type("secret", secret, str | None, "text")
    for name in (n for n, each in given.items() if each is not None and n in _FOR_READERS):
        raise InputError(
            f"`{spelling(name)}` is for a reader, and cannot be combined with a webhook"
        )
    options: Any = {**given, "name": given.get("name") or new_name(opener.session)}
    before = await find_mailbox(opener.session, parse_options(options)["name"])
    held = webhook_of(before) if before else None
    if held and held.url != url and not options.get("replace"):
        raise InputError(
            f"subscription {options['name']!r} has another webhook; use --replace (replace=True)"
        )
    webhook, made_up = webhook_for(url, secret, held)
    return await opener.subscribe(query, attachment=webhook.to_attachment(), **options), made_up


def new_name(session: Session) -> str:
    return f"subscription-{session.environment.new_id(64)}"


def checked_destination(webhook: Webhook, allowed_hosts: Collection[str]) -> tuple[str, int]:
    """A webhook's host and port, if it may be used. No error repeats its secret or path."""
    _key_of(webhook.secret)
    host, port = checked_url(webhook.url)
    if not is_allowed(host, port, allowed_hosts):
        raise AccessError(
            f"webhooks to {host} are not allowed: start the gateway with --allow-webhook {host}"
        )
    return host, port


def checked_url(url: str) -> tuple[str, int]:
    try:
        if len(url) > _LONGEST_URL or not url.isprintable() or " " in url:
            raise InputError(f"use at most {_LONGEST_URL} printable characters and no spaces")
        host, port = destination(url)
        # The host that was checked has to be the host that is called.
        if destination(str(httpx.URL(url))) != (host, port):
            raise InputError("write its host in plain ASCII")
    except (ValueError, httpx.InvalidURL) as error:
        raise InputError(f"cannot use the webhook's URL: {error}") from None
    return host, port


def signed_headers(secret: str, message_id: str, time_s: int, body: bytes) -> dict[str, str]:
    digest = hmac.digest(_key_of(secret), f"{message_id}.{time_s}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(time_s),
        "webhook-signature": f"v1,{b64encode(digest).decode()}",
    }


def new_secret() -> str:
    return _PREFIX + b64encode(token_bytes(32)).decode()


def checked_secret(given: str) -> str:
    """A user's secret as it is stored. Receivers read base64 with the prefix or without it."""
    secret = _PREFIX + given.removeprefix(_PREFIX)
    _key_of(secret)
    return secret


def _key_of(secret: str) -> bytes:
    """Storage format 2 has secrets without the prefix, whose receivers use their UTF-8."""
    key = secret.encode()
    if secret.startswith(_PREFIX):
        try:
            key = b64decode(secret.removeprefix(_PREFIX), validate=True)
        except ValueError:
            raise InputError(
                f"a secret must be padded base64, with or without {_PREFIX} before it, or the "
                "Standard Webhooks libraries cannot use it; leave it out to have one made"
            ) from None
    if not key or len(secret.removeprefix(_PREFIX)) > _LONGEST_SECRET:
        raise InputError(f"a secret has 1 to {_LONGEST_SECRET} characters")
    return key
