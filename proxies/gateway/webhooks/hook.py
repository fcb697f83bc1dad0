"""A webhook as its mailbox keeps it, and its signature in the scheme of Standard Webhooks."""

import hmac
from base64 import b64decode, b64encode
from collections.abc import Collection
from secrets import token_bytes
from typing import Literal

import httpx
from msgspec import DecodeError, json

from eventcloud.errors import AccessError, InputError
from eventcloud.wire.codec import Message
from eventcloud.wire.hosts import destination, is_allowed
from eventcloud.wire.requests import MailboxState

_ENCODED = "whsec_"
_LONGEST_URL = 2048
_LONGEST_SECRET = 256


class Webhook(Message, frozen=True):
    kind: Literal["webhook"]
    """Tells it from whatever else a client may attach to a mailbox."""
    url: str
    secret: str

    def check(self, allowed_hosts: Collection[str]) -> tuple[str, int]:
        """Returns its host and port, if it may be used. No error repeats the secret or the path."""
        self._key()
        try:
            if len(self.url) > _LONGEST_URL or not self.url.isprintable() or " " in self.url:
                raise InputError(f"use at most {_LONGEST_URL} printable characters and no spaces")
            host, port = destination(self.url)
            # The host that was checked has to be the host that is called.
            if destination(str(httpx.URL(self.url))) != (host, port):
                raise InputError("write its host in plain ASCII")
        except (ValueError, httpx.InvalidURL) as error:
            raise InputError(f"cannot use the webhook's URL: {error}") from None
        if not is_allowed(host, port, allowed_hosts):
            raise AccessError(
                f"webhooks to {host} are not allowed: start the gateway with --allow-webhook {host}"
            )
        return host, port

    def signed_headers(self, message_id: str, time_s: int, body: bytes) -> dict[str, str]:
        digest = hmac.digest(self._key(), f"{message_id}.{time_s}.".encode() + body, "sha256")
        return {
            "webhook-id": message_id,
            "webhook-timestamp": str(time_s),
            "webhook-signature": f"v1,{b64encode(digest).decode()}",
        }

    def to_attachment(self) -> bytes:
        return json.encode(self)

    def _key(self) -> bytes:
        key = self.secret.encode()
        if self.secret.startswith(_ENCODED):
            try:
                key = b64decode(self.secret.removeprefix(_ENCODED), validate=True)
            except ValueError:
                raise InputError(f"what follows {_ENCODED} in a secret must be base64") from None
        if not key or len(self.secret) > _LONGEST_SECRET:
            raise InputError(f"a secret has 1 to {_LONGEST_SECRET} characters")
        return key


def new_secret() -> str:
    return _ENCODED + b64encode(token_bytes(32)).decode()


def webhook_of(state: MailboxState) -> Webhook | None:
    """Any client can write an attachment, so what this returns has yet to pass `check`."""
    if not state.attachment or state.subscription.mode == "changes":
        return None
    try:
        return json.decode(state.attachment, type=Webhook)
    except (DecodeError, UnicodeError, RecursionError):
        return None
