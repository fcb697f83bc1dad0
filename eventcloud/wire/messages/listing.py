"""Listing mailboxes a page at a time, in the order of their ids.

Zones, the entry peer and the client cut pages by one rule. So the first page of the zones' first
pages is the first page of all, and a page that is not full is the last.
"""

from collections.abc import Iterable

from eventcloud.limits import MIB
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.subscribing import MailboxState

BRIEF_QUERY_LENGTH = 4096
_PAGE_BYTES = 8 * MIB


def first_page(states: Iterable[MailboxState]) -> tuple[list[MailboxState], bool]:
    """The page, and whether it is full."""
    page, size_bytes = [], 0
    for state in states:
        page.append(state)
        if (size_bytes := size_bytes + len(encode(state))) >= _PAGE_BYTES:
            return page, True
    return page, False
