"""Keeps what a conversion replaced, as one literal in the event's own graph.

So no query meets the old terms, and the record has the event's rights, expiry and backup. Its
lines are those of an RDF Patch that undoes the conversion: D deletes a triple, and A adds one.
"""

from collections.abc import Sequence
from typing import Any

from eventcloud.rdf.terms import Quad, Term, Triple, is_literal, literal, split_literal

ORIGINAL: Term = "<urn:x-eventcloud:original>"


def with_original(graph: Term, original: Sequence[Triple], result: Sequence[Triple]) -> list[Quad]:
    """The converted triples as quads, with the record that undoes any conversion."""
    before, after = dict.fromkeys(original), dict.fromkeys(result)
    lines = [f"D {' '.join(each)} .\n" for each in after if each not in before]
    lines += [f"A {' '.join(each)} .\n" for each in before if each not in after]
    record = [(graph or ORIGINAL, ORIGINAL, literal("".join(lines)))] if lines else []
    return [(*triple, graph) for triple in (*after, *record)]


def restored(quads: Sequence[Quad]) -> list[Quad]:
    """One graph's quads as they were published."""
    edits: dict[str, dict[Any, None]] = {"A": {}, "D": {}}
    for _, predicate, record, graph in quads:
        is_record = predicate == ORIGINAL and is_literal(record)
        for line in split_literal(record)[0].split("\n") if is_record else ():
            action, *triple = line.removesuffix(" .").split(" ", 3)
            if action in edits and len(triple) == 3:
                edits[action][*triple, graph] = None
    kept = (quad for quad in quads if quad[1] != ORIGINAL and quad not in edits["D"])
    return list(dict.fromkeys(kept) | edits["A"])
