"""What a request to a space must pass at the entry peer, beyond the right that `rights` lists."""

from typing import Any

from eventcloud.errors import AccessError, LimitError
from eventcloud.geometry.points import name_point
from eventcloud.peers.access.graphs import check_writable, prefixes_of, reaches
from eventcloud.peers.access.ownership import check_source, holder_of
from eventcloud.peers.access.rights import has_right, is_operator
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.streams.commands import SourceStates
from eventcloud.wire.messages.publishing import SourceState
from eventcloud.wire.messages.spaces import LONGEST_OFFER, Advertise, FindWriter, SpaceRequest, Take
from eventcloud.wire.security.tokens import Grant


def check_space_request(request: SpaceRequest[Any], grant: Grant | None) -> None:
    if isinstance(request, FindWriter) and not reaches(prefixes_of(grant), request.space):
        raise AccessError(f"the token may not read {request.space}")
    check_writable(prefixes_of(grant), [request.space])
    if isinstance(request, Take) and not has_right(grant, "read"):
        raise AccessError("taking needs the read right as well as the write right")
    if (
        isinstance(request, Advertise)
        and sum(len(t or "") for t in request.template) > LONGEST_OFFER
    ):
        raise LimitError(f"an advertised pattern is past its greatest length, {LONGEST_OFFER}")


async def advertise(router: Router, offer: Advertise) -> bool:
    """Only the writer's stream knows whose the name is. A holder may always withdraw its own."""
    name, grant = offer.source, offer.grant
    if offer.offered and not is_operator(grant):
        states = await router.ask(name_point(name), SourceStates([name]))
        check_source(states[0] if states else SourceState(name, owner=holder_of(grant)), grant)
    return await router.ask(name_point(offer.space), offer)
