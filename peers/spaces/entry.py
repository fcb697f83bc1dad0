"""What the entry peer does with requests to triple spaces."""

from typing import Any

from eventcloud.errors import AccessError, LimitError
from eventcloud.peers.access.graphs import check_writable, prefixes_of, reaches
from eventcloud.peers.access.ownership import check_source, holder_of
from eventcloud.peers.access.rights import has_right, is_operator
from eventcloud.peers.dispatch import serves
from eventcloud.peers.entry import EntryService
from eventcloud.peers.streams.commands import SourceStates
from eventcloud.wire.messages import spaces
from eventcloud.wire.messages.publishing import SourceState
from eventcloud.wire.security.tokens import Grant
from eventcloud.wire.transport.connection import Connection


class SpaceEntry(EntryService):
    """Checks that the token reaches the space, and routes the request to the space's zone."""

    @serves(spaces.SpaceRequest)
    async def _to_space(self, request: spaces.SpaceRequest[Any], connection: Connection) -> object:
        _check_access(request, connection.grant)
        return await self.router.ask_at(request.space, request)

    @serves(spaces.Advertise, rights=["write"])
    async def _advertise(self, offer: spaces.Advertise, _: Connection) -> bool:
        """Only the writer's stream knows who owns the name. Anyone may withdraw their own."""
        name, grant = offer.source, offer.grant
        _check_access(offer, grant)
        if sum(len(term or "") for term in offer.template) > spaces.LONGEST_OFFER:
            raise LimitError(
                f"an advertised pattern is past its greatest length, {spaces.LONGEST_OFFER}"
            )
        if offer.offered and not is_operator(grant):
            states = await self.router.ask_at(name, SourceStates([name]))
            check_source(states[0] if states else SourceState(name, owner=holder_of(grant)), grant)
        return await self.router.ask_at(offer.space, offer)

    @serves(spaces.ListSpaces, rights=["read"])
    async def _list(self, request: spaces.ListSpaces, _: Connection) -> list[spaces.Listed]:
        found = await self.ask_all(request)
        return sorted(found, key=lambda each: (each.space, each.key))[: spaces.LISTED_AT_ONCE]


def _check_access(request: spaces.SpaceRequest[Any], grant: Grant | None) -> None:
    if isinstance(request, spaces.FindWriter) and not reaches(prefixes_of(grant), request.space):
        raise AccessError(f"the token may not read {request.space}")
    check_writable(prefixes_of(grant), [request.space])
    if isinstance(request, spaces.Take) and not has_right(grant, "read"):
        raise AccessError("taking needs the read right as well as the write right")
