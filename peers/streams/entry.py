"""What the entry peer does with a publisher's requests."""

from typing import Any

from eventcloud.errors import InputError
from eventcloud.peers.dispatch import serves
from eventcloud.peers.entry import EntryService
from eventcloud.wire.messages.append import Append, Derived
from eventcloud.wire.messages.publishing import ListSources, SourceState, StreamRequest
from eventcloud.wire.transport.connection import Connection


class StreamEntry(EntryService):
    """Routes each request to the zone that holds its source's stream."""

    @serves(StreamRequest)
    async def _to_stream(self, request: StreamRequest[Any], _: Connection) -> object:
        return await self.router.ask_at(request.source, request)

    @serves(Append)
    async def _append(self, append: Append, connection: Connection) -> object:
        if isinstance(append.kind, Derived):
            raise InputError("only the cloud itself may give a publication a lineage")
        return await self._to_stream(append, connection)

    @serves(ListSources, rights=["write", "read"])
    async def _list(self, request: ListSources, _: Connection) -> list[SourceState]:
        return await self.ask_all(request)
