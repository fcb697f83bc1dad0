"""Finds the newest stored reading of a key whose latest value was deleted or dated back.

It runs on the leader of the mailbox's zone. It lists the graphs that name the key, reads their
times, and matches them from the newest down, as new events, until one gives the key a result.
"""

from collections import defaultdict
from functools import partial
from typing import NamedTuple, TypeVar

import trio

from eventcloud.errors import InputError, QueryError
from eventcloud.geometry.boxes import WHOLE_SPACE
from eventcloud.options import LATEST_SOURCE
from eventcloud.peers.access.graphs import reaches
from eventcloud.peers.commits.snapshots import choose_snapshot
from eventcloud.peers.derived.effects import KeysInDoubt
from eventcloud.peers.derived.tables import newest
from eventcloud.peers.derived.tables.fallbacks import FallBack
from eventcloud.peers.dispatch import follows
from eventcloud.peers.matching.plans import PlannedSubscription, plan_ahead
from eventcloud.peers.overlay.router import keep_trying
from eventcloud.peers.query.evaluator import inputs_at
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.retention.commands import Author, Authors
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.windows.service import WatermarkService
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.rdf.batch import Change
from eventcloud.rdf.pacing import runs_of
from eventcloud.rdf.terms import Pattern, Quad, Term, Triple
from eventcloud.sparql.continuous.builtins import with_values
from eventcloud.sparql.continuous.windows import latest
from eventcloud.sparql.continuous.windows.plan import KeyedPlan
from eventcloud.sparql.steps import Blocking, Evaluation, Page, Scan
from eventcloud.timing import MIN_TIME_MS
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.subscribing import StoredNotification

_Result = TypeVar("_Result")
_GRAPHS_AT_ONCE = 2000
_MATCHED_AT_ONCE = 20
_WAIT_S = 0.1


class FallbackService(LeaderService):
    """Runs one task for each mailbox in the zone that has keys in doubt."""

    prepared_from = "mailboxes", "newest"

    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._due: dict[str, bool] = {}
        """The mailboxes that have a task, each with whether that has to look again."""

    async def prepare(self) -> None:
        self._mark_due(await self.leadership.read_local(newest.mailboxes_in_doubt))

    @follows(KeysInDoubt)
    def _mark_due(self, ids: list[str]) -> None:
        for mailbox in ids:
            if mailbox not in self._due:
                self.leadership.start_soon(self._settle_all, mailbox)
            self._due[mailbox] = True

    async def _settle_all(self, mailbox: str) -> None:
        while self._due[mailbox]:
            self._due[mailbox] = False
            if await self.leadership.retry_forever(self._settle_some, mailbox):
                self._due[mailbox] = True
        del self._due[mailbox]

    async def _settle_some(self, mailbox: str) -> bool:
        """Returns whether there may be more to do."""
        leadership = self.leadership
        state = await leadership.read_local(mailboxes.state_of, mailbox)
        rows = await leadership.read_local(newest.in_doubt, mailbox)
        if not (rows and state and mailboxes.is_open(state)):
            return False
        # A reading may be overtaken by its deletion, and must not arrive after the answer.
        now_ms, watermarks = leadership.environment.now_ms(), leadership.service(WatermarkService)
        while (await watermarks.low_watermark()).time_ms < now_ms:
            await trio.sleep(_WAIT_S)
            now_ms = min(now_ms, leadership.environment.now_ms())
        await plan_ahead(state.subscription)
        planned = PlannedSubscription(state.subscription)
        for key, row in rows.items():
            through = await choose_snapshot(self.router, [WHOLE_SPACE])
            search = _Search(leadership, planned, QuadReader(self.router, through, keep_trying))
            time_ms, found = await search.newest(key)
            seen = row.number, row.doubts
            await leadership.commit(FallBack(mailbox, key, seen, time_ms, encode(found)))
        return True


class _Found(NamedTuple):
    time_ms: int
    notification: StoredNotification


class _Search:
    def __init__(
        self, leadership: Leadership, planned: PlannedSubscription, reader: QuadReader
    ) -> None:
        assert isinstance(planned.plan, KeyedPlan)
        self._leadership, self._planned, self._reader = leadership, planned, reader
        self._plan = planned.plan

    async def newest(self, key: Term) -> _Found:
        now_ms = self._leadership.environment.now_ms()
        best = _Found(MIN_TIME_MS, StoredNotification("", 0, now_ms, "", []))
        times_ms = await self._times(await self._graphs_with(key))
        in_order = sorted(times_ms, key=times_ms.__getitem__, reverse=True)
        for graphs in runs_of(in_order, _MATCHED_AT_ONCE):
            if times_ms[graphs[0]] < best.time_ms:
                break
            contents = await self._by_graph([(None, None, None, each) for each in graphs])
            authors = await self._authors(list(contents))
            for graph, author in authors.items():
                found = await self._result(key, Change(graph, 1, contents[graph], []), author)
                if found and _recency(found) > _recency(best):
                    best = found
        return best

    async def _graphs_with(self, key: Term) -> list[Term]:
        graphs: dict[Term, None] = {}
        for pattern in latest.patterns_with(self._plan, key):
            async for page in self._reader.pages(Scan([pattern])):
                graphs |= {quad[3]: None for quad in page}
        return [each for each in graphs if reaches(self._planned.graph_prefixes, each)]

    async def _times(self, graphs: list[Term]) -> dict[Term, int]:
        """Each graph's latest time. None of its results has a later one."""
        times_ms: dict[Term, int] = {}
        for some in runs_of(graphs, _GRAPHS_AT_ONCE):
            patterns = latest.time_patterns(self._plan, some)
            for graph, triples in (await self._by_graph(patterns)).items():
                stated = latest.stated_time(self._plan, Change(graph, 1, triples, []))
                if (time_ms := await self._run(stated)) is not None:
                    times_ms[graph] = time_ms
            if not self._plan.timing.time_property:
                untimed = await self._authors([each for each in some if each not in times_ms])
                times_ms |= {graph: author.time_ms for graph, author in untimed.items()}
        return times_ms

    async def _authors(self, graphs: list[Term]) -> dict[Term, Author]:
        """Of those graphs that the subscription sees."""
        replies = await self._leadership.router.ask_by_name(graphs, Authors, on_delay=keep_trying)
        own = self._planned.publishes_as
        return {
            graph: author
            for _, some in replies
            for graph, author in some.items()
            if author.source != own
            if self._planned.sees_latest_graphs or not author.source.startswith(LATEST_SOURCE)
        }

    async def _result(self, key: Term, event: Change, author: Author) -> _Found | None:
        """The key's newest result in a stored graph."""
        plan, template, leadership = self._plan, self._planned.template, self._leadership
        assert template is not None
        limits = leadership.settings.limits
        inputs = inputs_at(author.time_ms, limits, leadership.environment, False)
        for change in latest.readings_in(plan, event) if author.version > 1 else [event]:
            time_ms = await self._run(latest.event_time(plan, change, author.time_ms))
            known = with_values(inputs, partial(_source_and_time, author, time_ms))
            results = await self._run(latest.newest_results(plan, change, time_ms, known))
            own_ms, rows = (results or {}).get(key, (None, []))
            rows = template.productive(rows)
            if rows and own_ms is not None and not plan.timing.is_future(own_ms, author.time_ms):
                where = author.source, author.sequence, author.time_ms, event.graph
                return _Found(own_ms, StoredNotification(*where, rows))
        return None

    async def _run(self, evaluation: Evaluation[_Result]) -> _Result | None:
        """None if it fails, as it did when the event came. It can only read background graphs."""
        answer, prefixes = None, self._planned.graph_prefixes
        try:
            while True:
                step = evaluation.send(answer)
                if isinstance(step, Scan):
                    allowed = [each for each in step.patterns if reaches(prefixes, each[3])]
                    answer = Page(await self._read(allowed))
                else:
                    answer = step.work() if isinstance(step, Blocking) else None
                    await trio.lowlevel.checkpoint()
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        except (QueryError, InputError):
            return None

    async def _read(self, patterns: list[Pattern]) -> list[Quad]:
        pages = self._reader.pages(Scan(patterns))
        return [quad async for page in pages for quad in page] if patterns else []

    async def _by_graph(self, patterns: list[Pattern]) -> dict[Term, list[Triple]]:
        found: dict[Term, list[Triple]] = defaultdict(list)
        for s, p, o, graph in await self._read(patterns):
            found[graph].append((s, p, o))
        return found


def _recency(found: _Found) -> tuple[int, int, int]:
    return found.time_ms, found.notification.time_ms, found.notification.sequence


def _source_and_time(author: Author, time_ms: int | None, _: Term) -> tuple[str, int]:
    return author.source, author.time_ms if time_ms is None else time_ms
