"""Lets a subscription run, unchanged, on the cloud as its subscriber sees it.

Whatever it reads passes through its lens: the event, and the answers to its scans. Whatever zones
use to choose its events goes the other way: fragments and guards are put in the common context.
"""

from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from typing import Any, TypeVar

from msgspec import DecodeError, Struct, json

from eventcloud.errors import InputError
from eventcloud.rdf.batch import Change
from eventcloud.rdf.prefixes import other_spelling
from eventcloud.rdf.terms import XSD, Pattern, Quad, Term, Triple, is_literal
from eventcloud.sparql.continuous.contexts.mapping import UNIT_PREDICATES, Lens
from eventcloud.sparql.continuous.contexts.quantities import (
    CURRENCY,
    DATE_TIMES,
    conversion,
    in_zone,
    midnight_in_zone,
)
from eventcloud.sparql.continuous.contexts.relevance import subjects_read
from eventcloud.sparql.continuous.fragments import Guard
from eventcloud.sparql.errors import DataError
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.schema_org import (
    both_spellings,
    is_two_way,
    spellings,
    two_way,
)
from eventcloud.sparql.steps import Evaluation, Page, Scan, View

_Any = TypeVar("_Any")
_MARGIN = 1e-6  # wider than the rounding of an xsd:float
_COMPARISONS = "=", "!=", "<", "<=", ">", ">="
_DATE = f"^^<{XSD}date>"

_recent: deque[tuple[Lens, list[Pattern], list[Quad], Page]] = deque(maxlen=8)
"""Cached background knowledge, such as the whole vocabulary, comes again with every event."""


@lru_cache(maxsize=256)
def lens_of(compiled: bytes) -> Lens | None:
    try:
        return json.decode(compiled, type=Lens) if compiled else None
    except DecodeError as error:
        raise InputError(f"the subscription's context is malformed: {error}") from None


def as_seen(lens: Lens, node: _Any) -> _Any:
    """A parsed query in the subscriber's terms alone, and with its zone on times that have none."""
    item: Any = node
    if isinstance(item, str):
        if lens.target.timezone and item.endswith(DATE_TIMES):
            item = in_zone(item, lens.target.timezone, "")
        item = lens.own_terms.get(lens.terms.get(item, item), item)
    elif isinstance(item, list | tuple):
        item = type(item)([as_seen(lens, each) for each in item])
        if lens.target.timezone:
            item = _with_local_days(item, lens.target.timezone)
    elif isinstance(item, Struct):
        item = type(item)(*(as_seen(lens, getattr(item, f)) for f in item.__struct_fields__))
    seen: _Any = item
    return seen


def _with_local_days(node: Any, zone: str) -> Any:
    """Compared with a time that has a zone, a constant date begins at the subscriber's midnight."""
    if len(node) != 3 or not isinstance(node[0], str) or node[0] not in _COMPARISONS:
        return node
    for at in (1, 2):
        is_date = isinstance(node[at], str) and node[at].endswith(_DATE)
        if is_date and (local := midnight_in_zone(node[at], zone)):
            has_no_zone = "=", ("TZ", node[3 - at]), '""'
            return "IF", has_no_zone, node, (*node[:at], local, *node[at + 1 :])
    return node


def stored_patterns(lens: Lens, pattern: Pattern) -> list[Pattern]:
    """They match every stored quad that may match the pattern once it is converted."""
    s, p, o = (
        both_spellings(lens.terms[term]) if term in lens.terms else [term] for term in pattern[:3]
    )
    return [_with_any_value(lens, each) for each in product(s, p, o, [pattern[3]])]


def _with_any_value(lens: Lens, pattern: Pattern) -> Pattern:
    s, p, o, graph = pattern
    if o and lens.value_predicates:
        is_value = is_literal(o) and (p is None or p in lens.value_predicates)
        o = None if is_value or p in UNIT_PREDICATES or o in lens.known else o
    if o and lens.target.timezone and o.endswith(DATE_TIMES):
        o = None
    return s, p, o, graph


def stored_fragments(lens: Lens, seen: list[tuple[Pattern, bool]]) -> list[tuple[Pattern, bool]]:
    """Patterns, and whether each is an anchor. A unit that comes after its value is news too."""
    graphs = dict.fromkeys(pattern[3] for pattern, _ in seen)
    hints = [p for p in lens.telling_predicates if p not in lens.value_predicates]
    found: dict[Pattern, bool] = {(None, p, None, graph): False for p in hints for graph in graphs}
    for pattern, is_anchor in seen:
        for stored in stored_patterns(lens, pattern):
            found[stored] = is_anchor or found.get(stored, False)
    return list(found.items())


def stored_guard(lens: Lens, guard: Guard | None) -> Guard | None:
    """It lets through every stored number that may pass the guard, whichever unit that is in."""
    if guard is None:
        return None
    predicate, *ends = guard
    if is_two_way(predicate) and not lens.terms.keys().isdisjoint(spellings(predicate)):
        return None
    if common := lens.terms.get(predicate):
        predicate = two_way(common) if other_spelling(common) else common
    low, high = ends
    if not lens.value_predicates.keys().isdisjoint(spellings(predicate)):
        sources = {*lens.known.values(), *(rule.unit for rule in lens.source.rules)}
        targets = {*lens.target.units.values(), *(rule.unit for rule in lens.target.rules)}
        if lens.target.rules or CURRENCY in lens.target.units:
            return None  # a value that cannot be converted must be reported, whatever its size
        for source, target in product(sources, targets):
            if source.base == target.base:
                factor, offset = map(float, conversion(target, source))
                least, most = (end * factor + offset for end in ends)
                low = min(low, least - (abs(least) + abs(offset)) * _MARGIN)
                high = max(high, most + (abs(most) + abs(offset)) * _MARGIN)
    return predicate, low, high


def seen_change(lens: Lens, change: Change, plan: object = None) -> Evaluation[Change]:
    """What a publication changes for the subscriber. A late unit changes an earlier value.

    A value of a new event that cannot be converted is an error only if the plan may read it.
    """
    graph, telling = change.graph, lens.telling_predicates
    if change.number == 1:
        faults: dict[Term, str] = {}
        seen = _convert(lens, change.added, faults)
        if faults:
            read = yield from subjects_read(lens, plan, seen)
            for subject, cause in faults.items():
                if read is None or lens.own_terms.get(subject, subject) in read:
                    raise DataError(cause)
        return Change(graph, 1, seen, [])
    subjects = [(s, graph) for s, p, _ in (*change.added, *change.removed) if p in telling]
    before = [quad[:3] for quad in (yield from _facts(lens, subjects, "before"))]
    after = [quad[:3] for quad in (yield from _facts(lens, subjects, "after"))]
    was, now = (dict.fromkeys(_convert(lens, each)) for each in (before, after))
    added = _convert(lens, [*change.added, *after])[: len(change.added)]
    removed = _convert(lens, [each for each in change.removed if each[1] not in telling])
    added += [each for each in now if each not in was]
    removed += [each for each in was if each not in now]
    return Change(graph, change.number, list(dict.fromkeys(added)), removed)


def seen_through(lens: Lens, evaluation: Evaluation[_Any]) -> Evaluation[_Any]:
    answer = None
    while True:
        try:
            step = evaluation.send(answer)
        except StopIteration as stop:
            result: _Any = stop.value
            return result
        answer = (yield from _page(lens, step)) if isinstance(step, Scan) else (yield step)


def _page(lens: Lens, scan: Scan) -> Evaluation[Page]:
    patterns = [stored for each in scan.patterns for stored in stored_patterns(lens, each)]
    if any(each[2] is None for each in patterns):
        patterns = [(s, p, None, graph) for s, p, _, graph in patterns]
    page = yield from _read(patterns, scan.view)
    stored, values = page.quads, lens.value_predicates
    subjects = [(s, g) for s, p, _, g in stored if values and (p in values or p in UNIT_PREDICATES)]
    if not (subjects or lens.terms or lens.target.timezone) and patterns == scan.patterns:
        return page
    for other, asked, answer, converted in _recent:
        if answer is stored and other is lens and asked == scan.patterns:
            return converted
    graphs: dict[Term, list[Triple]] = {}
    for s, p, o, graph in dict.fromkeys([*stored, *(yield from _facts(lens, subjects, scan.view))]):
        graphs.setdefault(graph, []).append((s, p, o))
    seen = QuadSet((*each, g) for g, triples in graphs.items() for each in _convert(lens, triples))
    page = Page(list(seen.matching(scan.patterns)) if scan.patterns else [])
    if scan.view == "now" and not subjects:
        _recent.appendleft((lens, scan.patterns, stored, page))
    return page


def _facts(lens: Lens, subjects: list[tuple[Term, Term]], view: View) -> Evaluation[list[Quad]]:
    page = yield from _read(((s, None, None, graph) for s, graph in subjects), view)
    return [quad for quad in page.quads if quad[1] in lens.telling_predicates]


def _read(patterns: Iterable[Pattern], view: View) -> Evaluation[Page]:
    """A subscription's scans are answered whole, in one page."""
    distinct = list(dict.fromkeys(patterns))
    page: Page = (yield Scan(distinct, view)) if distinct else Page([])
    return page


def _convert(
    lens: Lens, triples: list[Triple], faults: dict[Term, str] | None = None
) -> list[Triple]:
    try:
        return lens.convert(triples, faults=faults)
    except InputError as error:
        raise DataError(str(error)) from None
