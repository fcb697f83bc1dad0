"""Who owns a source or a subscription: the holder of the token that made it, and any operator.

Zones check this as they apply a command, against the grant that the entry peer wrote into it. A
name made without a token has no owner on record. It then belongs to the holder of that same name,
so that an operator can hand it over by making such a token.
"""

from eventcloud.errors import AccessError, InputError
from eventcloud.peers.access.graphs import check_writable, covers, prefixes_of
from eventcloud.peers.access.rights import has_right, is_operator
from eventcloud.rdf.batch import Batch
from eventcloud.wire.messages.fields import EXPIRY, UNNAMED
from eventcloud.wire.messages.publishing import SourceState
from eventcloud.wire.messages.subscribing import MailboxState, subscription_name
from eventcloud.wire.security.tokens import Grant

_RESERVED_PREFIXES = f"{UNNAMED}webhooks", f"{UNNAMED}bridge ", EXPIRY
"""How the names of the sources start that gateways, bridges and peers use for their own work."""


def holder_of(grant: Grant | None) -> str:
    """The name of the token's holder, or "" for a caller without a token."""
    return grant.holder if grant else ""


def owns_source(grant: Grant | None, state: SourceState) -> bool:
    if is_operator(grant):
        return True
    is_reserved = state.name.startswith(_RESERVED_PREFIXES)
    return holder_of(grant) == (state.owner or state.name) and not is_reserved


def check_source(state: SourceState | None, grant: Grant | None) -> None:
    """Refuses a caller that does not own the source, if that exists."""
    if state and not owns_source(grant, state):
        raise AccessError(f"source {state.name!r} belongs to someone else")


def check_batch(packed: bytes, grant: Grant) -> None:
    """Refuses a batch that changes a graph beyond the token's."""
    try:
        batch = Batch(packed)
        graphs = [batch.terms[graph] for graph in batch.graphs]
    except (ValueError, IndexError) as error:
        raise InputError(f"a batch is malformed: {error}") from None
    check_writable(prefixes_of(grant), graphs)


def belongs_to_holder(grant: Grant | None, state: MailboxState) -> bool:
    """Whether the mailbox belongs to the token's holder, whatever this token's rights."""
    return holder_of(grant) == (state.owner or subscription_name(state.subscription.id))


def owns_mailbox(grant: Grant | None, state: MailboxState) -> bool:
    """Whether the token may use the mailbox.

    One that is narrower than the token that made the mailbox may not: it would read too much there.
    """
    return is_operator(grant) or (
        belongs_to_holder(grant, state)
        and has_right(grant, "subscribe")
        and covers(prefixes_of(grant), state.subscription.graph_prefixes)
    )


def check_mailbox(state: MailboxState | None, grant: Grant | None) -> None:
    """Refuses a caller that may not use the mailbox, if that exists."""
    if state and not owns_mailbox(grant, state):
        cause = "reads graphs that this token may not" if belongs_to_holder(grant, state) else None
        name = subscription_name(state.subscription.id)
        raise AccessError(f"subscription {name!r} {cause or 'belongs to someone else'}")
