"""Runs a subscription, unchanged, on the cloud as it looks in the subscriber's context.

Whatever the subscription reads is converted by its mapping: the event, and the answers to its
scans. Whatever zones use to choose its events goes the other way: fragments and guards are put in
the common context. Names here say which side a thing is on: *seen* is the subscriber's, and
*stored* the cloud's.
"""

from collections import deque
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import product
from typing import Any, TypeVar

from msgspec import DecodeError, json

from eventcloud.errors import InputError
from eventcloud.rdf.batch import Change
from eventcloud.rdf.prefixes import other_spelling
from eventcloud.rdf.terms import XSD, Pattern, Quad, Term, Triple, is_literal
from eventcloud.sparql import schema_org
from eventcloud.sparql.continuous.contexts import quantities
from eventcloud.sparql.continuous.contexts.mapping import UNIT_PREDICATES, ContextMapping
from eventcloud.sparql.continuous.contexts.relevance import subjects_read
from eventcloud.sparql.continuous.fragments import Guard
from eventcloud.sparql.engine.rows import group_by, picker
from eventcloud.sparql.errors import DataError
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.steps import Evaluation, Page, Scan, View, intercepting_scans
from eventcloud.sparql.syntax.tree import with_parts_changed

_Any = TypeVar("_Any")
_MARGIN = 1e-6  # wider than the rounding of an xsd:float
_COMPARISONS = "=", "!=", "<", "<=", ">", ">="
_DATE = f"^^<{XSD}date>"

_recent: deque[tuple[ContextMapping, list[Pattern], list[Quad], Page]] = deque(maxlen=8)
"""Cached background knowledge, such as the whole vocabulary, comes again with every event."""


@lru_cache(maxsize=256)
def mapping_of(compiled: bytes) -> ContextMapping | None:
    """Decodes the mapping in a subscription's options. None if it has no context."""
    try:
        return json.decode(compiled, type=ContextMapping) if compiled else None
    except DecodeError as error:
        raise InputError(f"the subscription's context is malformed: {error}") from None


def as_seen(mapping: ContextMapping, node: Any) -> Any:
    """A parsed query in the subscriber's terms alone, and with its zone on times that have none."""
    zone = mapping.target.timezone
    if isinstance(node, str):
        if zone and node.endswith(quantities.DATE_TIMES):
            node = quantities.in_zone(node, zone, "")
        return mapping.own_terms.get(mapping.terms.get(node, node), node)
    seen = with_parts_changed(node, partial(as_seen, mapping))
    return _with_local_days(seen, zone) if zone and isinstance(seen, list | tuple) else seen


def _with_local_days(node: Any, zone: str) -> Any:
    """Compared with a time that has a zone, a constant date begins at the subscriber's midnight."""
    if len(node) != 3 or not isinstance(node[0], str) or node[0] not in _COMPARISONS:
        return node
    for at in (1, 2):
        is_date = isinstance(node[at], str) and node[at].endswith(_DATE)
        if is_date and (local := quantities.midnight_in_zone(node[at], zone)):
            has_no_zone = "=", ("TZ", node[3 - at]), '""'
            return "IF", has_no_zone, node, (*node[:at], local, *node[at + 1 :])
    return node


def stored_patterns(mapping: ContextMapping, pattern: Pattern) -> list[Pattern]:
    """Patterns that match every stored quad that may match this one once it is converted."""
    s, p, o = (
        schema_org.both_spellings(mapping.terms[term]) if term in mapping.terms else [term]
        for term in pattern[:3]
    )
    return [_with_any_value(mapping, each) for each in product(s, p, o, [pattern[3]])]


def _with_any_value(mapping: ContextMapping, pattern: Pattern) -> Pattern:
    s, p, o, graph = pattern
    if o and mapping.value_predicates:
        is_value = is_literal(o) and (p is None or p in mapping.value_predicates)
        o = None if is_value or p in UNIT_PREDICATES or o in mapping.known else o
    if o and mapping.target.timezone and o.endswith(quantities.DATE_TIMES):
        o = None
    return s, p, o, graph


def stored_fragments(
    mapping: ContextMapping, seen: list[tuple[Pattern, bool]]
) -> list[tuple[Pattern, bool]]:
    """The fragments to install, each with whether it is an anchor.

    They also cover units and the rules' conditions, since one that comes late changes an earlier
    value.
    """
    graphs = dict.fromkeys(pattern[3] for pattern, _ in seen)
    hints = [p for p in mapping.relevant_predicates if p not in mapping.value_predicates]
    found: dict[Pattern, bool] = {(None, p, None, graph): False for p in hints for graph in graphs}
    for pattern, is_anchor in seen:
        for stored in stored_patterns(mapping, pattern):
            found[stored] = is_anchor or found.get(stored, False)
    return list(found.items())


def stored_guard(mapping: ContextMapping, guard: Guard | None) -> Guard | None:
    """A guard that lets through every stored number that may pass this one, in whichever unit."""
    if guard is None:
        return None
    predicate, *ends = guard
    if schema_org.is_either_spelling(predicate) and not mapping.terms.keys().isdisjoint(
        schema_org.term_spellings(predicate)
    ):
        return None
    if common := mapping.terms.get(predicate):
        predicate = schema_org.either_spelling(common) if other_spelling(common) else common
    low, high = ends
    if not mapping.value_predicates.keys().isdisjoint(schema_org.term_spellings(predicate)):
        sources = {*mapping.known.values(), *(rule.unit for rule in mapping.source.rules)}
        targets = {*mapping.target.units.values(), *(rule.unit for rule in mapping.target.rules)}
        if mapping.target.rules or quantities.CURRENCY in mapping.target.units:
            return None  # a value that cannot be converted must be reported, whatever its size
        for source, target in product(sources, targets):
            if source.base == target.base:
                factor, offset = map(float, quantities.conversion(target, source))
                least, most = (end * factor + offset for end in ends)
                low = min(low, least - (abs(least) + abs(offset)) * _MARGIN)
                high = max(high, most + (abs(most) + abs(offset)) * _MARGIN)
    return predicate, low, high


def seen_change(mapping: ContextMapping, change: Change, plan: object = None) -> Evaluation[Change]:
    """What a publication changes for the subscriber. A late unit changes an earlier value.

    A value of a new event that cannot be converted is an error only if the plan may read it.
    """
    graph, relevant = change.graph, mapping.relevant_predicates
    if change.version == 1:
        faults: dict[Term, str] = {}
        seen = _convert(mapping, change.added, faults)
        if faults:
            read = yield from subjects_read(mapping, plan, seen)
            for subject, cause in faults.items():
                if read is None or mapping.own_terms.get(subject, subject) in read:
                    raise DataError(cause)
        return Change(graph, 1, seen, [])
    subjects = [(s, graph) for s, p, _ in (*change.added, *change.removed) if p in relevant]
    before = [quad[:3] for quad in (yield from _facts(mapping, subjects, "before"))]
    after = [quad[:3] for quad in (yield from _facts(mapping, subjects, "after"))]
    was, now = (dict.fromkeys(_convert(mapping, each)) for each in (before, after))
    added = _convert(mapping, [*change.added, *after])[: len(change.added)]
    removed = _convert(mapping, [each for each in change.removed if each[1] not in relevant])
    added += [each for each in now if each not in was]
    removed += [each for each in was if each not in now]
    return Change(graph, change.version, list(dict.fromkeys(added)), removed)


def seen_through(mapping: ContextMapping, evaluation: Evaluation[_Any]) -> Evaluation[_Any]:
    """The evaluation, with the answers to its scans converted to the subscriber's context."""
    return intercepting_scans(evaluation, partial(_page, mapping))


def _page(mapping: ContextMapping, scan: Scan) -> Evaluation[Page]:
    patterns = [stored for each in scan.patterns for stored in stored_patterns(mapping, each)]
    if any(each[2] is None for each in patterns):
        patterns = [(s, p, None, graph) for s, p, _, graph in patterns]
    page = yield from _read(patterns, scan.view)
    stored, values = page.quads, mapping.value_predicates
    if scan.view == "past":
        anywhere: list[Pattern] = [(s, p, o, None) for s, p, o, _ in scan.patterns]
        return Page(list(_converted(mapping, stored).matching(anywhere)))
    subjects = [(s, g) for s, p, _, g in stored if values and (p in values or p in UNIT_PREDICATES)]
    if not (subjects or mapping.terms or mapping.target.timezone) and patterns == scan.patterns:
        return page
    for other, asked, answer, converted in _recent:
        if answer is stored and other is mapping and asked == scan.patterns:
            return converted
    facts = yield from _facts(mapping, subjects, scan.view)
    seen = _converted(mapping, [*stored, *facts])
    page = Page(list(seen.matching(scan.patterns)) if scan.patterns else [])
    if scan.view == "now" and not subjects:
        _recent.appendleft((mapping, scan.patterns, stored, page))
    return page


def _converted(mapping: ContextMapping, stored: list[Quad]) -> QuadSet:
    return QuadSet(
        (*triple, graph)
        for (graph,), quads in group_by(dict.fromkeys(stored), picker([3])).items()
        for triple in _convert(mapping, [quad[:3] for quad in quads])
    )


def _facts(
    mapping: ContextMapping, subjects: list[tuple[Term, Term]], view: View
) -> Evaluation[list[Quad]]:
    """The quads of these subjects that bear on converting their values."""
    page = yield from _read(((s, None, None, graph) for s, graph in subjects), view)
    return [quad for quad in page.quads if quad[1] in mapping.relevant_predicates]


def _read(patterns: Iterable[Pattern], view: View) -> Evaluation[Page]:
    """Scans for the patterns. A subscription's scans are answered whole, in one page."""
    distinct = list(dict.fromkeys(patterns))
    page: Page = (yield Scan(distinct, view)) if distinct else Page([])
    return page


def _convert(
    mapping: ContextMapping, triples: list[Triple], faults: dict[Term, str] | None = None
) -> list[Triple]:
    try:
        return mapping.convert(triples, faults=faults)
    except InputError as error:
        raise DataError(str(error)) from None
