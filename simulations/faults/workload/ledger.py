"""The clients that write and read the ledger: see `oracle.ledger`."""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from eventcloud.errors import ConflictError, QueryError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.store import Store, concatenate
from eventcloud.proxies.subscribing.live_runner import follow
from eventcloud.proxies.writing import at_version
from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.simulations.faults.oracle import ledger as names
from eventcloud.simulations.faults.oracle.ledger import (
    CELL,
    NOBODY,
    ROW,
    Kind,
    LedgerRead,
    LedgerWrite,
)
from eventcloud.simulations.faults.workload.clients import Scenario, WorkloadClient
from eventcloud.simulations.faults.workload.queries import LEDGER, term
from eventcloud.wire.messages.reading import Get, SparqlText, split_quads

_EVERYTHING: Pattern = None, LEDGER, None, None
_QUERY = f"SELECT ?s ?o ?g {{ GRAPH ?g {{ ?s {LEDGER} ?o }} }}"
_STAGED_PAST_BYTES = 1000
_KINDS: list[Kind] = ["increment", "increment", "swap", "claim", "replace", "replace", "clear"]


def _in_sparql(quad: Quad) -> str:
    return f"GRAPH {quad[3]} {{ {' '.join(quad[:3])} }}"


class Bookkeeper(WorkloadClient):
    """Makes one write of any kind after another, or a burst of publications."""

    async def work(self, session: Session) -> None:
        store, source, last = Store(session), Source(session, None), list[Term]()
        while not self.scenario.storm_over.is_set():
            kind = self.random.choice([*_KINDS, "spread", "spread", "spread"])
            if self.random.random() < 0.1:
                self.die_soon()
            if kind in ("spread", "replace") and self.random.random() < 0.6:
                await self._publish(session, source, kind, last)
            else:
                write = await self._prepare(session, store, kind)
                entry = self._begin(kind)
                entry.took_effect = await write(entry)
                entry.ended = self.observed.now()
                self.note(f"has done {entry.name}" if entry.took_effect else "was refused")
            self.scenario.acknowledged.notify()
            await self.idle(self.scenario.plan.write_gap_s / 6)
        self.done.set()

    def _begin(self, kind: Kind) -> LedgerWrite:
        entries = self.scenario.ledger.entries
        entry = LedgerWrite(kind, term(f"entry-{len(entries) + 1}"), self.observed.now())
        if kind in ("spread", "replace"):
            graphs = names.BODIES if kind == "replace" else self.random.sample(names.SHARED, 2)
            rows = range(self.random.choice([1, 2, 3, 10]))
            marker = ROW if kind == "replace" else entry.name
            own = (f"{entry.name[:-1]}-{row}>" for row in rows)
            staying = [ROW] * (kind == "replace")  # which every replace has, and none may lose
            entry.rows = [(s, LEDGER, marker, g) for s in (*own, *staying) for g in graphs]
        self.note(f"begins {kind} {entry.name}")
        return entries.setdefault(entry.name, entry)

    async def _publish(
        self, session: Session, source: Source, kind: Kind, last: list[Term]
    ) -> None:
        burst = []
        for _ in range(self.random.choice([1, 1, 3])):
            entry = self._begin(kind)
            entry.follows, last[:] = next(iter(last), None), [entry.name]
            replaced = names.BODIES if kind == "replace" else ()
            publication = Publication.of([*entry.rows, entry.receipt], [], session.limits, replaced)
            burst.append((entry, await source.submit(publication)))
        for entry, sequence in burst:
            await source.wait_until_durable(sequence)
            entry.ended = self.observed.now()

    async def _prepare(
        self, session: Session, store: Store, kind: Kind
    ) -> Callable[[LedgerWrite], Awaitable[bool]]:
        """Reads what the write depends on, and returns what sends it."""
        if kind == "swap":
            return partial(self._swap, store, await self._token(store, names.TOKENS[0], None))
        if kind == "claim":
            version = await store.version_of(names.CLAIMED)
            return partial(
                self._claim, store, version, await self._token(store, names.CLAIMED, version)
            )
        if kind == "increment":
            return partial(self._increment, store)
        return (
            partial(self._clear, store) if kind == "clear" else partial(self._put, session, store)
        )

    async def _token(self, store: Store, graph: Term, version: int | None) -> Term:
        quads: list[Quad] = []
        with suppress(QueryError):  # that version has gone already, so the claim must fail
            quads = await concatenate(store.pages_at((None, None, None, graph), version))
        await self.idle(self.scenario.plan.write_gap_s / 6)
        return quads[0][2] if quads else NOBODY

    async def _increment(self, store: Store, entry: LedgerWrite) -> bool:
        counter = self.random.choice([names.COUNTER, "?g"])
        await store.update(
            SparqlText(f"""
                DELETE {{ GRAPH {counter} {{ {CELL} {LEDGER} ?stored }} }}
                INSERT {{ GRAPH {counter} {{ {CELL} {LEDGER} ?next }} {_in_sparql(entry.receipt)}
                    GRAPH {names.FOUND} {{ {entry.name} {LEDGER} ?value }} }}
                WHERE {{ OPTIONAL {{ GRAPH {names.COUNTER} {{ {CELL} {LEDGER} ?stored }} }}
                    BIND({names.COUNTER} AS ?g) BIND(COALESCE(?stored, 0) AS ?value)
                    BIND(?value + 1 AS ?next) }}""")
        )
        return True

    async def _swap(self, store: Store, token: Term, entry: LedgerWrite) -> bool:
        entry.follows = token
        old, new = (
            " ".join(_in_sparql((CELL, LEDGER, holder, graph)) for graph in names.TOKENS)
            for holder in (token, entry.name)
        )
        absent = f"FILTER NOT EXISTS {{ {_in_sparql((CELL, LEDGER, '?any', names.TOKENS[1]))} }}"
        where = absent if token == NOBODY else old
        text = (
            f"DELETE {{ {old} }} INSERT {{ {new} {_in_sparql(entry.receipt)} }} WHERE {{ {where} }}"
        )
        added, _ = await store.update(SparqlText(text))
        return added > 0

    async def _claim(self, store: Store, version: int, token: Term, entry: LedgerWrite) -> bool:
        entry.follows = token
        quads = [(CELL, LEDGER, entry.name, names.CLAIMED), entry.receipt]
        try:
            await store.put(quads.copy, [], condition=at_version(names.CLAIMED, version))
        except ConflictError:
            return False
        return True

    async def _clear(self, store: Store, _: LedgerWrite) -> bool:
        await store.delete((None, LEDGER, ROW, None))
        return True

    async def _put(self, session: Session, store: Store, entry: LedgerWrite) -> bool:
        """With so low a limit, a put of some rows is staged in parts."""
        session.limits = replace(limits := session.limits, publication_bytes=_STAGED_PAST_BYTES)
        try:
            await store.put(
                [*entry.rows, entry.receipt].copy, [] if entry.kind == "replace" else None
            )
        finally:
            session.limits = limits
        return True


class LedgerReader(WorkloadClient):
    """Reads the ledger by query, by graph, live, or a few quads at a time with pauses between."""

    async def work(self, session: Session) -> None:
        while not self.scenario.storm_over.is_set():
            read = self.random.choice(
                [self._query, self._query, self._graph, self._slowly, self._follow]
            )
            await read(session)
            with trio.move_on_after(self.random.expovariate(6 / self.scenario.plan.write_gap_s)):
                await self.scenario.acknowledged.wait()
        self.done.set()

    def _saw(self, how: str, begun: int, quads: list[Quad], graph: Term | None = None) -> None:
        self.note(f"has read {len(quads)} quads by {how}")
        view = LedgerRead(
            f"{self.name}'s {how} at {begun}", begun, self.observed.now(), quads, graph
        )
        self.scenario.ledger.views.append(view)

    async def _query(self, session: Session) -> None:
        begun = self.observed.now()
        _, rows = await Store(session).query_whole(SparqlText(_QUERY))
        self._saw("query", begun, [(s or "", LEDGER, o or "", g or "") for s, o, g in rows])

    async def _graph(self, session: Session) -> None:
        begun, graph = self.observed.now(), self.random.choice(names.SHARED)
        quads = await concatenate(Store(session).pages((None, None, None, graph)))
        self._saw("get", begun, quads, graph)

    async def _slowly(self, session: Session) -> None:
        begun, quads, request = self.observed.now(), list[Quad](), Get(_EVERYTHING, limit=12)
        try:
            while True:
                page = await session.call(request)
                quads += split_quads(page.quads)
                if not page.cursor:
                    return self._saw("long get", begun, quads)
                request = replace(request, cursor=page.cursor)
                await trio.sleep(self.random.expovariate(10))
        except QueryError:
            if self.scenario.plan.keeps_all_history:  # else its snapshot may have gone
                raise

    async def _follow(self, session: Session) -> None:
        begun, result = self.observed.now(), Counter[Quad]()
        runner = await follow(session, _QUERY)
        try:
            with suppress(TimeoutError):
                for _ in range(4):
                    difference = await runner.next(0.5)
                    for rows, sign in (difference.added_rows, 1), (difference.removed_rows, -1):
                        for s, o, graph in rows:
                            result[s or "", LEDGER, o or "", graph or ""] += sign
                    self._saw("live query", begun, list(result.elements()))
        finally:
            await runner.close()


def ledger_clients(scenario: Scenario) -> list[WorkloadClient]:
    numbers = range(1, scenario.plan.bookkeepers + 1)
    return [
        *(Bookkeeper(f"bookkeeper-{number}", scenario) for number in numbers),
        *(LedgerReader(f"ledger-reader-{number}", scenario) for number in numbers),
    ]


async def read_ledger(session: Session, scenario: Scenario) -> None:
    """Reads its last state."""
    begun = scenario.observed.now()
    quads = await concatenate(Store(session).pages(_EVERYTHING))
    scenario.ledger.views.append(LedgerRead("the last get", begun, scenario.observed.now(), quads))
