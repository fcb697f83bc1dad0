"""Waits until a graph's earlier versions are indexed, whichever sources they came from.

Indexing never waits for matching, so streams that wait here for each other cannot deadlock.
"""

from eventcloud.geometry.points import name_point
from eventcloud.peers.overlay.payloads import AtPoints
from eventcloud.peers.overlay.router import OnDelay, Router, give_up
from eventcloud.peers.quads.commands import Writers
from eventcloud.peers.streams.commands import AwaitIndexed, SourceStates
from eventcloud.rdf.terms import Term
from eventcloud.wire.messages.cloud import ZoneInfo
from eventcloud.wire.messages.publishing import AwaitProgress, SourceState

_REMEMBERED_GRAPHS = 10_000

_Span = tuple[Term, int, int]
"""A graph, and a half-open range of its versions."""


class VersionBarrier:
    """Asks the graphs' headers who wrote those versions, and waits for those sources' streams."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._indexed_through: dict[Term, int] = {}

    async def wait(self, indexed: dict[Term, list[int]], on_delay: OnDelay) -> None:
        """Given versions of each graph that are indexed, in order, waits for all below them."""
        spans = []
        for graph, versions in indexed.items():
            known = self._indexed_through.get(graph, 0)
            if versions[-1] - known > sum(version > known for version in versions):
                spans.append((graph, known + 1, versions[-1] + 1))
        await self.wait_for_spans(spans, on_delay)
        if len(self._indexed_through) > _REMEMBERED_GRAPHS:
            self._indexed_through.clear()
        for graph, versions in indexed.items():
            self._indexed_through[graph] = max(versions[-1], self._indexed_through.get(graph, 0))

    async def wait_for_spans(self, spans: list[_Span], on_delay: OnDelay) -> None:
        """Returns once these versions are indexed."""
        owed = await self._writers(spans, on_delay)
        await self._router.scatter(
            AtPoints.by_name(owed),
            lambda _, share: AwaitIndexed({source: owed[source] for source in share.items}),
            on_delay=on_delay,
        )

    async def wait_for_delivery(self, spans: list[_Span]) -> None:
        """Returns once these versions' notifications are in their mailboxes.

        Only for clients: streams that waited for each other's deliveries could deadlock.
        """
        owed, behind = await self._writers(spans, give_up), list[str]()

        def take(_: ZoneInfo, __: AtPoints[str], states: list[SourceState]) -> None:
            behind.extend(each.name for each in states if each.progress < owed[each.name])

        sources = AtPoints.by_name(owed)
        await self._router.scatter(sources, lambda _, share: SourceStates(share.items), take)
        for source in behind:
            await self._router.ask(name_point(source), AwaitProgress(source, owed[source]))

    async def _writers(self, spans: list[_Span], on_delay: OnDelay) -> dict[str, int]:
        """The last sequence of each source that gave one of these versions."""
        owed: dict[str, int] = {}

        def take(_: ZoneInfo, __: AtPoints[_Span], writers: list[dict[str, int]]) -> None:
            for sequences in writers:
                for source, sequence in sequences.items():
                    owed[source] = max(sequence, owed.get(source, 0))

        headers = AtPoints.by_name(spans, lambda span: span[0])
        await self._router.scatter(headers, lambda _, share: Writers(share.items), take, on_delay)
        return owed
