"""Deletes the events whose header is in this zone once an expiry rule finds them too old.

The deletes are ordinary publications, so they are ordered with everyone else's, and they touch
only what the graph held when it was found too old. A last, empty publication marks the graph as
done; without that mark, the next owner does the work again.
"""

from eventcloud.peers.broker.precedence import Precedence
from eventcloud.peers.commands import PRESENT
from eventcloud.peers.overlay.router import keep_trying
from eventcloud.peers.query.reader import Reader
from eventcloud.peers.query.writing import publish
from eventcloud.peers.storage import headers
from eventcloud.peers.storage.headers import EXPIRED, EXPIRY, LastWrite
from eventcloud.peers.zones.tenure import Tenure
from eventcloud.rdf.batch import Change, changes_of, pack
from eventcloud.wire.cloud import ExpiryRule
from eventcloud.wire.probes import PROBE_TERM

_GRAPHS_AT_ONCE = 1000


class Expiry:
    def __init__(self, tenure: Tenure) -> None:
        self._tenure = tenure
        self._router = tenure.router

    async def run(self, now_ms: int) -> None:
        rules, after = self._tenure.settings.expiry, ""
        while rules and (writes := await self._writes_after(after)):
            after = writes[-1].graph
            if due := [w for w in writes if any(_is_due(w, rule, now_ms) for rule in rules)]:
                await self._expire({write.graph: write.version for write in due})

    async def _writes_after(self, graph: str) -> list[LastWrite]:
        return await self._tenure.peek(lambda t: headers.last_writes(t, graph, _GRAPHS_AT_ONCE))

    async def _expire(self, versions: dict[str, int]) -> None:
        spans = [(graph, 1, version + 1) for graph, version in versions.items()]
        await Precedence(self._router).wait_for_spans(spans, keep_trying)
        pages = Reader(self._router).pages([(None, None, None, g) for g in versions], PRESENT)
        async for stamped, _ in pages:
            quads = [(s, p, o, *graph.split(" ")) for s, p, o, graph in stamped]
            old = [(s, p, o, g) for s, p, o, g, added in quads if int(added) <= versions[g]]
            if old:
                await self._publish(EXPIRY, changes_of([], old))
        await self._publish(EXPIRED, [Change(graph, 0, [], []) for graph in versions])

    async def _publish(self, prefix: str, changes: list[Change]) -> None:
        await publish(self._router, prefix, self._tenure.environment.new_id(64), pack(changes))


def _is_due(write: LastWrite, rule: ExpiryRule, now_ms: int) -> bool:
    due_ms = write.time_ms + rule.age_s * 1000
    # A mark from before it was due is of an earlier expiry, which this write slipped in beside.
    done = write.expired_ms is not None and write.expired_ms >= due_ms
    applies = rule.source in ("", write.source) and write.graph[1:].startswith(rule.graph_prefix)
    return applies and now_ms >= due_ms and not done and not write.graph.startswith(PROBE_TERM)
