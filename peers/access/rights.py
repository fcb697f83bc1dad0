"""The rights that a token can give, and which of them each request needs.

A request states its rights beside its handler, in `@command`, `@read` or `@serves`. One that states
none is refused to every client.

`admin` includes the other rights. What it adds to them spans all graphs, so an admin token that is
limited to some graphs has the other three rights there, and no more.
"""

from typing import Any

from eventcloud.errors import AccessError
from eventcloud.peers.access.internal import refuse_internal_name
from eventcloud.peers.dispatch import RULES
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.publishing import StreamRequest
from eventcloud.wire.messages.subscribing import MailboxRequest
from eventcloud.wire.security.tokens import Grant, Right

ANY_RIGHT: tuple[Right, ...] = "read", "write", "subscribe"


def is_operator(grant: Grant | None) -> bool:
    """Whether the caller may do anything: it has no token, or an unlimited admin token."""
    return grant is None or ("admin" in grant.rights and not grant.graph_prefixes)


def has_right(grant: Grant | None, right: Right) -> bool:
    if grant is None or right == "admin":
        return is_operator(grant)
    return right in grant.rights or "admin" in grant.rights


def check_rights(grant: Grant, request: Request[Any]) -> None:
    """Refuses a request that the token has none of the rights for."""
    if isinstance(request, StreamRequest | MailboxRequest):
        refuse_internal_name(request.source if isinstance(request, StreamRequest) else request.name)
    enough = RULES.get(type(request), ("admin",))
    if not any(has_right(grant, right) for right in enough):
        if "admin" in grant.rights:
            raise AccessError("this needs an admin token that is not limited to some graphs")
        raise AccessError(
            f"this needs the {' or '.join(enough)} right, and the token of {grant.holder!r} "
            f"has only {', '.join(grant.rights)}"
        )
