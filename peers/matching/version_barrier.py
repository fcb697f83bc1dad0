"""Waits until a graph's earlier versions are indexed, whichever sources they came from.

Indexing never waits for matching, so streams that wait here for each other cannot deadlock.
"""

from eventcloud.peers.overlay.router import OnDelay, Router, give_up
from eventcloud.peers.quads.commands import Writers
from eventcloud.peers.streams.commands import AwaitIndexed, SourceStates
from eventcloud.rdf.terms import Term
from eventcloud.wire.messages.publishing import AwaitProgress

_REMEMBERED_GRAPHS = 10_000

_Span = tuple[Term, int, int]
"""A graph, and a half-open range of its versions."""


class VersionBarrier:
    """Asks the graphs' headers who wrote those versions, and waits for those sources' streams."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._indexed_through: dict[Term, int] = {}

    async def wait(
        self, through: dict[Term, int], on_delay: OnDelay, own: dict[Term, list[int]] | None = None
    ) -> None:
        """Returns once each graph is indexed up to that version. The caller has indexed `own`."""
        spans = []
        for graph, last in through.items():
            known = self._indexed_through.get(graph, 0)
            if last - known > sum(version > known for version in (own or {}).get(graph, ())):
                spans.append((graph, known + 1, last + 1))
        await self.wait_for_spans(spans, on_delay)
        if len(self._indexed_through) > _REMEMBERED_GRAPHS:
            self._indexed_through.clear()
        for graph, last in through.items():
            self._indexed_through[graph] = max(last, self._indexed_through.get(graph, 0))

    async def wait_for_spans(self, spans: list[_Span], on_delay: OnDelay) -> None:
        """Returns once these versions are indexed."""
        owed = await self._writers(spans, on_delay)
        await self._router.ask_by_name(
            owed, lambda sources: AwaitIndexed({each: owed[each] for each in sources}), on_delay
        )

    async def wait_for_delivery(self, spans: list[_Span]) -> None:
        """Returns once these versions' notifications are in their mailboxes.

        Only for clients: streams that waited for each other's deliveries could deadlock.
        """
        owed = await self._writers(spans, give_up)
        for _, states in await self._router.ask_by_name(owed, SourceStates):
            for source in (each.name for each in states if each.progress < owed[each.name]):
                await self._router.ask_at(source, AwaitProgress(source, owed[source]))

    async def _writers(self, spans: list[_Span], on_delay: OnDelay) -> dict[str, int]:
        """The last sequence of each source that gave one of these versions."""
        owed: dict[str, int] = {}
        for _, writers in await self._router.ask_by_name(spans, Writers, on_delay, lambda s: s[0]):
            for sequences in writers:
                for source, sequence in sequences.items():
                    owed[source] = max(sequence, owed.get(source, 0))
        return owed
