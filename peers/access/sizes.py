"""Limits the names and values that a client may store with a source or a mailbox.

Listings carry them to other clients, so one client must not be able to make them huge.
"""

from typing import Any

from eventcloud.errors import LimitError
from eventcloud.wire.codec import Request

_LONGEST = {"name": 1024, "source": 1024, "publisher": 1024, "bookmark": 16384, "attachment": 16384}
_LONGEST |= {"seal": 2048}


def check_sizes(request: Request[Any]) -> None:
    """Refuses a request in which any field of one of these names is too long."""
    for field, longest in _LONGEST.items():
        if len(getattr(request, field, None) or "") > longest:
            raise LimitError(f"the {field} is past its greatest length, {longest}")
