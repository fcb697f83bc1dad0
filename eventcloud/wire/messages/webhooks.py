"""A webhook as its mailbox keeps it: in the attachment, as JSON."""

from typing import Literal

from msgspec import DecodeError, json

from eventcloud.errors import InputError
from eventcloud.wire.codec import Message
from eventcloud.wire.messages.subscribing import MailboxRequest, MailboxState, subscription_name

UNSERVED = "no gateway serves its webhook yet; one needs --allow-webhook for that host"


class SoapConsumer(Message, frozen=True):
    """How a webhook's receiver is called, if it has subscribed by SOAP."""

    version: str
    is_wrapped: bool
    """Whether it gets a Notify, or the bare RDF/XML."""
    subscription: str
    """The address at which it renews."""
    parameters: str
    """Its reference parameters, as the XML of headers."""


class Webhook(Message, frozen=True):
    """Where a gateway sends a subscription's notifications, and the secret that signs them."""

    kind: Literal["webhook"]
    """Tells it from whatever else a client may attach to a mailbox."""
    url: str
    secret: str
    stopped: bool = False
    """Its receiver answered 410. Notifications collect until the webhook is given again."""
    soap: SoapConsumer | None = None
    ends_ms: int | None = None
    """From then on it is not called."""

    def to_attachment(self) -> bytes:
        return json.encode(self)


class StopWebhook(MailboxRequest[None], frozen=True):
    """Marks the webhook as stopped, unless the subscription has got another meanwhile."""

    tag = "StopWebhook"
    id: str
    webhook: Webhook


class ReportWebhook(MailboxRequest[None], frozen=True):
    """A gateway says that the webhook keeps failing, or with "" that it serves it well."""

    tag = "ReportWebhook"
    id: str
    webhook: Webhook
    error: str


def webhook_of(state: MailboxState) -> Webhook | None:
    """The mailbox's webhook, if any. Any client can attach one, so it has yet to be checked."""
    return None if state.subscription.mode == "changes" else webhook_in(state.attachment)


def webhook_in(attachment: bytes | None) -> Webhook | None:
    try:
        return json.decode(attachment, type=Webhook) if attachment else None
    except (DecodeError, UnicodeError, RecursionError):
        return None


def refuse_other_readers(state: MailboxState) -> None:
    """Raises if it has a webhook, which would never get what another reader acknowledged."""
    if webhook_of(state):
        name = subscription_name(state.subscription.id)
        raise InputError(
            f"subscription {name!r} is delivered to a webhook, so nothing else may read or "
            "acknowledge it: use another name, or first remove the webhook or the subscription"
        )


def trouble_of(state: MailboxState) -> str | None:
    """Why the subscription gives no more notifications, or its webhook gets none."""
    if state.phase == "closing":
        return None
    if state.phase == "ended":
        return state.failure or "its last notification says why"
    if not (webhook := webhook_of(state)):
        return None
    if webhook.stopped:
        return "its webhook answered 410 Gone; notifications collect until it is given again"
    if state.webhook_error is None and state.last > state.acked:
        return UNSERVED
    return state.webhook_error or None


def shown_url(webhook: Webhook) -> str:
    """Without its parameters, which may hold a password."""
    return webhook.url.partition("?")[0]
