"""Makes up the writes: new events, parts of compound events, and changes to contested graphs.

The vocabulary is tiny, so that writers often add and remove the very same quads.
"""

from random import Random

from eventcloud.rdf.terms import Quad, Term, Triple
from eventcloud.simulations.faults.ledger import Ledger, Write
from eventcloud.simulations.faults.queries import (
    KIND,
    KINDS,
    MUTED,
    NEXT,
    STAMP,
    THINGS,
    VALUE,
    VALUES,
    term,
)


class Author:
    def __init__(self, random: Random, ledger: Ledger, shared_graphs: int) -> None:
        self._random = random
        self._ledger = ledger
        self._shared = [term(f"shared-{number}") for number in range(shared_graphs)]
        self._ever_added: dict[Term, list[Triple]] = {}

    def begin_write(self) -> Write:
        """Enters a new write in the ledger. The caller is to send it at once."""
        stamp = term(f"write-{len(self._ledger.writes) + 1}")
        added: list[Quad] = []
        removed: list[Quad] = []
        graphs = [self._graph() for _ in range(self._random.choice([1, 1, 1, 2]))]
        for graph in dict.fromkeys(graphs):
            adding, removing = self._change(graph)
            added += [(*triple, graph) for triple in [(stamp, STAMP, STAMP), *adding]]
            removed += [(*triple, graph) for triple in removing]
        write = Write(stamp, added, removed, self._ledger.now())
        self._ledger.writes.append(write)
        return write

    def _graph(self) -> Term:
        roll, known = self._random.random(), list(self._ever_added)
        if roll < 0.4:
            return self._random.choice(self._shared)
        if roll < 0.6 and known:
            return self._random.choice(known[-3:])
        return term(f"event-{len(known) + 1}")

    def _change(self, graph: Term) -> tuple[list[Triple], list[Triple]]:
        random, earlier = self._random, self._ever_added.setdefault(graph, [])
        removing = random.sample(earlier, min(len(earlier), random.choice([0, 0, 1, 3, 8])))
        fresh = [self._triple() for _ in range(random.randint(0 if removing else 1, 5))]
        again = random.sample(earlier, min(len(earlier), random.randint(0, 2)))
        adding = [triple for triple in dict.fromkeys(fresh + again) if triple not in removing]
        earlier += [triple for triple in adding if triple not in earlier]
        return adding, removing

    def _triple(self) -> Triple:
        predicate, objects = self._random.choice(
            [(VALUE, VALUES), (VALUE, VALUES), (KIND, KINDS), (NEXT, THINGS), (MUTED, KINDS[:1])]
        )
        return self._random.choice(THINGS), predicate, self._random.choice(objects)
