"""A webhook as its mailbox keeps it: in the attachment, as JSON."""

from typing import Literal

from msgspec import DecodeError, json

from eventcloud.errors import InputError
from eventcloud.wire.codec import Message
from eventcloud.wire.messages.subscribing import MailboxRequest, MailboxState, subscription_name


class Webhook(Message, frozen=True):
    """Where a gateway sends a subscription's notifications, and the secret that signs them."""

    kind: Literal["webhook"]
    """Tells it from whatever else a client may attach to a mailbox."""
    url: str
    secret: str
    stopped: bool = False
    """Its receiver answered 410. Notifications collect until the webhook is given again."""

    def to_attachment(self) -> bytes:
        return json.encode(self)


class StopWebhook(MailboxRequest[None], frozen=True):
    """Marks the webhook as stopped, unless the subscription has got another meanwhile."""

    tag = "StopWebhook"
    id: str
    webhook: Webhook


def webhook_of(state: MailboxState) -> Webhook | None:
    """The mailbox's webhook, if any. Any client can attach one, so it has yet to be checked."""
    if not state.attachment or state.subscription.mode == "changes":
        return None
    try:
        return json.decode(state.attachment, type=Webhook)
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


def webhook_json(state: MailboxState) -> dict[str, str]:
    """What listings show of a webhook: not the URL's parameters, which may hold a password."""
    if (webhook := webhook_of(state)) is None:
        return {}
    shown = {"webhook": webhook.url.partition("?")[0]}
    if webhook.stopped:
        shown["error"] = (
            "its webhook answered 410 Gone; notifications collect until it is given again"
        )
    return shown
