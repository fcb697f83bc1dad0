"""Evaluates the subscriptions that a stretch has hit, and writes their notifications.

A new event is matched in memory. An extension has to read its graph from the zones, so those
matches run in lockstep and share their reads. Whatever goes wrong with one subscription becomes an
error in its own mailbox, and the stream moves on.
"""

import logging
from collections import defaultdict
from itertools import groupby

import trio
from msgspec.structs import replace

from eventcloud.errors import Error, QueryError
from eventcloud.limits import Limits
from eventcloud.peers.broker.lookups import answer_scans
from eventcloud.peers.broker.plans import Subscriber, Subscribers
from eventcloud.peers.broker.precedence import Precedence
from eventcloud.peers.broker.stretch import Published, Stretch
from eventcloud.peers.commands import Letter
from eventcloud.peers.overlay.router import OnDelay
from eventcloud.peers.query.coordinator import context_at
from eventcloud.peers.query.reader import Reader
from eventcloud.peers.zones.tenure import Tenure
from eventcloud.rdf.terms import Quad, Term
from eventcloud.rdf.writing import nquads
from eventcloud.sparql.context import Context
from eventcloud.sparql.matching import Event, match_event, match_extension
from eventcloud.sparql.steps import Evaluation, Page, Row, Scan
from eventcloud.wire.codec import encode
from eventcloud.wire.requests import Note

log = logging.getLogger(__name__)

Letters = dict[str, list[Letter]]
"""By subscription id, in sequence order."""

_IN_LOCKSTEP = 500
_MATCHES_PER_TURN = 200


class Matcher:
    def __init__(self, tenure: Tenure) -> None:
        self._tenure = tenure
        self._subscribers = Subscribers()
        self._precedence = Precedence(tenure.router)

    async def match(self, stretch: Stretch, on_delay: OnDelay) -> Letters:
        if not stretch.hits:
            return {}
        extended = {graph for graph, version in stretch.hits if version > 1}
        versions: dict[Term, list[int]] = defaultdict(list)
        for published in stretch.published if extended else ():
            if published.change.graph in extended:
                versions[published.change.graph].append(published.change.number)
        await self._precedence.wait(versions, on_delay)
        return await _Round(self._tenure, stretch, on_delay).run(self._subscribers)


class _Match:
    """One subscription against one change."""

    __slots__ = ("evaluation", "place", "published", "scan", "subscriber")

    def __init__(
        self, subscriber: Subscriber, place: int, published: Published, run: Evaluation[Note | None]
    ) -> None:
        self.subscriber = subscriber
        self.place = place
        self.published = published
        self.evaluation = run
        self.scan: Scan


class _Round:
    def __init__(self, tenure: Tenure, stretch: Stretch, on_delay: OnDelay) -> None:
        limits = tenure.settings.limits
        memory_bytes = min(limits.query_memory_bytes, 2 * limits.publication_bytes)
        self._limits: Limits = replace(limits, query_memory_bytes=memory_bytes)
        self._environment = tenure.environment
        self._stretch = stretch
        self._reader = Reader(tenure.router, on_delay)
        self._waiting: list[_Match] = []
        self._notes: dict[str, dict[int, Note]] = defaultdict(dict)

    async def run(self, subscribers: Subscribers) -> Letters:
        started, contexts = 0, dict[int, Context]()
        for place, published in enumerate(self._stretch.published):
            change, time_ms = published.change, published.time_ms
            hit = self._stretch.hits.get((change.graph, change.number))
            if not hit:
                continue
            if time_ms not in contexts:
                contexts[time_ms] = context_at(time_ms, self._limits, self._environment, False)
            event = Event(change.graph, change.added) if change.number == 1 else None
            for subscriber in map(subscribers.get, hit):
                subscriber.earn(change.size)
                evaluation = self._evaluate(subscriber, published, event, contexts[time_ms])
                await self._advance(_Match(subscriber, place, published, evaluation), None)
                if len(self._waiting) >= _IN_LOCKSTEP:
                    await self._finish_waiting()
                if (started := started + 1) % _MATCHES_PER_TURN == 0:
                    await trio.lowlevel.checkpoint()
        await self._finish_waiting()
        return {mailbox: self._letters(notes) for mailbox, notes in self._notes.items()}

    def _evaluate(
        self, subscriber: Subscriber, published: Published, event: Event | None, context: Context
    ) -> Evaluation[Note | None]:
        change, plan = published.change, subscriber.plan
        assert plan is not None
        if event:
            rows = yield from match_event(plan, event, context)
        else:
            graph, added, removed = change.graph, change.added, change.removed
            rows = yield from match_extension(plan, graph, added, removed, context)
        if not rows:
            return None
        if subscriber.mode != "event":
            return self._note(published, rows if subscriber.mode == "bindings" else None)
        quads: list[Quad] = [(*triple, change.graph) for triple in change.added]
        if not event:
            quads = (yield Scan([(None, None, None, change.graph)], view="after")).quads
        return replace(self._note(published, rows), event=nquads(quads))

    async def _advance(self, match: _Match, answer: Page | QueryError | None) -> None:
        """Runs a match until it is done, or needs to read the zones."""
        subscriber, note = match.subscriber, None
        try:
            if isinstance(answer, QueryError):
                raise answer
            while subscriber.plan:
                step = match.evaluation.send(answer)
                if isinstance(step, Scan):
                    match.scan = step
                    self._waiting.append(match)
                    return
                subscriber.spend()
                answer = None
                await trio.lowlevel.checkpoint()
        except StopIteration as stop:
            if stop.value is None:
                return
            note = stop.value
        except Exception as error:
            if not isinstance(error, Error):
                log.exception("subscription %s failed", subscriber.id)
            subscriber.fail(
                str(error) if isinstance(error, Error) else f"internal error: {error!r}"
            )
        if note is None:
            final = subscriber.plan is None
            note = replace(self._note(match.published), error=subscriber.last_error, final=final)
        self._notes[subscriber.id][match.place] = note

    async def _finish_waiting(self) -> None:
        while self._waiting:
            matches, self._waiting = self._waiting, []
            scans = [(match.scan, match.published.change.number) for match in matches]
            answers = await answer_scans(self._reader, scans, self._limits.query_memory_bytes)
            for turn, (match, answer) in enumerate(zip(matches, answers, strict=True), 1):
                await self._advance(match, answer)
                if turn % _MATCHES_PER_TURN == 0:
                    await trio.lowlevel.checkpoint()

    def _note(self, published: Published, rows: list[Row] | None = None) -> Note:
        source, graph = self._stretch.source, published.change.graph
        return Note(source, published.sequence, published.time_ms, graph, rows)

    def _letters(self, notes: dict[int, Note]) -> list[Letter]:
        letters: list[Letter] = []
        limit = self._limits.publication_bytes
        for sequence, group in groupby(map(notes.__getitem__, sorted(notes)), lambda n: n.sequence):
            together = list(group)
            sealed = [Letter(sequence, encode(note), note.final) for note in together]
            if sum(len(letter.note) for letter in sealed) > limit:
                error = f"its notifications are past the publication_bytes limit of {limit}"
                refusal = replace(together[0], rows=None, event=None, error=error)
                sealed = [Letter(sequence, encode(refusal))]
            letters += sealed
        return letters
