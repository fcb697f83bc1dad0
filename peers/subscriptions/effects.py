"""What commands report about mailboxes, for the leader's services to follow."""

from typing import NamedTuple

from eventcloud.wire.messages.subscribing import MailboxState


class Subscribed(NamedTuple):
    """A mailbox was created or resumed."""

    state: MailboxState


class Unsubscribed(NamedTuple):
    """The mailbox with this id is closing, or is gone."""

    mailbox: str


class Discarded(NamedTuple):
    """These closing mailboxes were deleted."""

    mailboxes: list[str]


class NotificationsAdded(NamedTuple):
    """These mailboxes may have new notifications, or new events for their windows."""

    mailboxes: list[str]
