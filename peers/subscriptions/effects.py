"""What commands report about mailboxes, for the leader's services to follow."""

from typing import NamedTuple

from eventcloud.wire.messages.subscribing import MailboxState


class Subscribed(NamedTuple):
    """A mailbox was created or resumed."""

    state: MailboxState


class Unsubscribed(NamedTuple):
    """These mailboxes are closing, or are gone."""

    mailboxes: list[str]


class Discarded(NamedTuple):
    """These closing mailboxes were deleted."""

    mailboxes: list[str]


class NotificationsAdded(NamedTuple):
    """These mailboxes may have new notifications, or new events for their windows."""

    mailboxes: list[str]
