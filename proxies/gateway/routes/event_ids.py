"""The ids of Server-Sent Events: an offset, and a tag that names its subscription.

Offsets start again when a name is replaced or made anew, and are used again in a cloud that was
restored from a backup. Resuming deletes notifications, so an id has to say whose offset it has.
"""

import re
from hashlib import sha256
from typing import NamedTuple, Self

from eventcloud.errors import InputError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.http.responses import Refusal
from eventcloud.wire.messages.subscribing import MailboxState, subscription_name

ENDED = "end"
"""The id of an `end` event. A client that reconnects with it is told to stop."""
_TAG_DIGITS = 12
_ID = re.compile(rf"([0-9]{{1,18}})(?:-([0-9a-f]{{{_TAG_DIGITS}}}))?")


def tag_of(session: Session, subscription_id: str, created_ms: int) -> str:
    """A short digest that differs for each subscription that has ever had the name."""
    identity = f"{session.cloud} {subscription_id} {created_ms}"
    return sha256(identity.encode()).hexdigest()[:_TAG_DIGITS]


class EventId(NamedTuple):
    """A place in one subscription, written as `OFFSET-TAG`."""

    offset: int
    tag: str | None
    """None if it was given as a bare offset."""

    @classmethod
    def parse(cls, text: str, what: str) -> Self:
        if not (match := _ID.fullmatch(text)):
            raise InputError(f"{what} must be an event's id or an offset, not {text[:40]!r}")
        return cls(int(match[1]), match[2])

    def __str__(self) -> str:
        return f"{self.offset}-{self.tag}" if self.tag else str(self.offset)

    def check(self, session: Session, state: MailboxState, *, may_be_bare: bool = False) -> None:
        """Refuses an id that this subscription cannot have given."""
        name = subscription_name(state.subscription.id)
        if self.tag and self.tag != tag_of(session, state.subscription.id, state.created_ms):
            cause = f"is from an earlier subscription than {name!r}, or from another"
        elif self.offset > state.last:
            cause = f"is past the last offset of {name!r}, {state.last}"
        elif not self.tag and not may_be_bare:
            cause = "is a bare offset, which could be an earlier subscription's"
        else:
            return
        raise Refusal(409, f"{self} {cause}; a stream without Last-Event-ID skips nothing")
