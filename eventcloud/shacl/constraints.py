"""SHACL Core's constraint components. Each makes a `Constraint` of its parameter's value."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from eventcloud.errors import InputError, QueryError
from eventcloud.rdf import terms
from eventcloud.rdf.terms import RDF_LANG_STRING, XSD_STRING, Term, is_blank, is_iri, is_literal
from eventcloud.shacl.graph import Graph, sh
from eventcloud.shacl.results import shown
from eventcloud.shacl.validation import Constraint, Failure, Shape, Validation
from eventcloud.sparql.expressions import operators, regexes
from eventcloud.sparql.expressions.times import Moment
from eventcloud.sparql.expressions.values import TRUE, VALUES, ExpressionError, Text, is_ill_formed
from eventcloud.sparql.magnitude import usual_time

_NODE_KINDS = {"IRI": "<", "BlankNode": "_", "Literal": '"'}
_NODE_KINDS |= {"BlankNodeOrIRI": "_<", "BlankNodeOrLiteral": '_"', "IRIOrLiteral": '<"'}
_WIDEST_ZONE_S = 14 * 3600
_LISTED = 8


class Site(NamedTuple):
    """Where a constraint is stated: the shapes graph, its shape, and a way to compile others."""

    shapes: Graph
    node: Term
    shape_at: Callable[[Term], Shape]

    def values(self, name: str) -> Sequence[Term]:
        return self.shapes.objects(self.node, sh(name))

    def stated(self, names: Iterable[str]) -> list[tuple[str, Term]]:
        return [(name, value) for name in names for value in self.values(name)]


def _each(holds: Callable[[Validation, Term], object], cause: str) -> Constraint:
    return lambda run, _, values: [Failure(cause, v) for v in values if not holds(run, v)]


def _iri(term: Term) -> Term:
    if not is_iri(term):
        raise InputError("it must be an IRI")
    return term


def _count(term: Term) -> int:
    if type(number := VALUES[term]) is not int or number < 0:
        raise InputError("it must be a whole number, without quotes")
    return number


def _text(term: Term) -> str:
    if not is_literal(term):
        raise InputError("it must be text")
    return terms.split_literal(term)[0]


def _string_of(term: Term) -> str:
    return terms.split_literal(term)[0] if is_literal(term) else term[1:-1]


def _language_of(term: Term) -> str:
    return term.rpartition('"')[2][1:] if is_literal(term) and term[-1] not in '">' else ""


def _listed(names: Sequence[str]) -> str:
    return ", ".join([*names[:_LISTED], *["…"] * (len(names) > _LISTED)])


# Types


def _class(_: Site, class_: Term) -> Constraint:
    cause = f"is not stated to be a {shown(_iri(class_))}"
    return _each(lambda run, value: run.is_instance(value, class_), cause)


def _datatype(_: Site, datatype: Term) -> Constraint:
    ending = '"' if _iri(datatype)[1:-1] == XSD_STRING else f'"^^{datatype}'

    def holds(_: Validation, value: Term) -> object:
        if datatype[1:-1] == RDF_LANG_STRING:
            return _language_of(value)
        return value.endswith(ending) and (usual_time(value) or not is_ill_formed(value))

    return _each(holds, f"is not a valid {shown(datatype)}")


def _node_kind(_: Site, kind: Term) -> Constraint:
    for name, starts in _NODE_KINDS.items():
        if kind == sh(name):
            return _each(lambda _, value: value[0] in starts, f"is not of the kind sh:{name}")  # noqa: B023
    raise InputError(f"it must be one of sh:{', sh:'.join(_NODE_KINDS)}")


# Counts and ranges


def _cardinality(holds: Callable[[int, int], bool], words: str, _: Site, term: Term) -> Constraint:
    bound = _count(term)

    def failure(count: int) -> Failure:
        found = f"has {count} value{'s' * (count != 1)}, and {words} {bound}"
        return Failure("is missing" if bound == 1 and not count else found)

    return lambda _, __, values: () if holds(len(values), bound) else [failure(len(values))]


def _compares(holds: Callable[[Any, Any], bool], left: Term, right: Term) -> bool:
    """As XML Schema has it, a time with a zone and a nearby one without have no order."""
    try:
        a: Any = VALUES[left]
        b: Any = VALUES[right]
        is_mixed = type(a) is Moment and type(b) is Moment and bool(a.zone) != bool(b.zone)
        if is_mixed and abs(float(a.epoch_s) - float(b.epoch_s)) <= _WIDEST_ZONE_S:
            return False
        return holds(*operators.comparable(a, b))
    except (ExpressionError, QueryError, OverflowError):
        return False


def _range(holds: Callable[[Any, Any], bool], words: str, _: Site, bound: Term) -> Constraint:
    if not _compares(operator.le, bound, bound):
        raise InputError("it must be a number, a time or text")
    return _each(lambda _, value: _compares(holds, value, bound), f"is not {words} {shown(bound)}")


# Text


def _length(holds: Callable[[int, int], bool], words: str, _: Site, term: Term) -> Constraint:
    bound = _count(term)
    return _each(
        lambda _, value: not is_blank(value) and holds(len(_string_of(value)), bound),
        f"is not {words} {bound} characters long",
    )


def _pattern(site: Site, term: Term) -> Constraint:
    pattern, flags = Text(_text(term)), Text("".join(map(_text, site.values("flags"))))
    if fault := regexes.fault_in(pattern.lexical, flags.lexical):
        raise InputError(f"it is no regular expression: {fault}")

    def check(run: Validation, _: Term, values: Sequence[Term]) -> Iterator[Failure]:
        for value in values:
            try:
                text = Text(_string_of(value))
                if is_blank(value) or not regexes.matches(run.runtime, text, pattern, flags):
                    yield Failure(f"does not match {shown(term)}", value)
            except QueryError as error:
                yield Failure(f"cannot be checked, as {error}", value)
                return

    return check


def _language_in(site: Site, head: Term) -> Constraint:
    ranges = [_text(each).lower() for each in site.shapes.members(head)]
    starts = tuple("" if each == "*" else f"{each}-" for each in ranges)
    return _each(
        lambda _, value: (tag := _language_of(value)) and f"{tag}-".startswith(starts),
        f"is not in one of the languages {_listed(ranges)}",
    )


def _unique_language(_: Site, flag: Term) -> Constraint:
    def check(_: Validation, __: Term, values: Sequence[Term]) -> Iterator[Failure]:
        counts = Counter(filter(None, map(_language_of, values if flag == TRUE else ())))
        return (
            Failure(f"has {n} values in the language {tag}") for tag, n in counts.items() if n > 1
        )

    return check


# Pairs of properties


def _as_sets(offending: Callable[..., set[Term]], words: str, _: Site, other: Term) -> Constraint:
    cause = words.format(shown(_iri(other)))

    def check(run: Validation, focus: Term, values: Sequence[Term]) -> Iterator[Failure]:
        others = run.graph.objects(focus, other)
        return (Failure(cause, each) for each in sorted(offending(set(values), others)))

    return check


_equals = partial(_as_sets, set.symmetric_difference, "is not also a value of both it and {}")
_disjoint = partial(_as_sets, set.intersection, "is a value of {} too")


def _less(holds: Callable[[Any, Any], bool], words: str, _: Site, other: Term) -> Constraint:
    name = shown(_iri(other))

    def check(run: Validation, focus: Term, values: Sequence[Term]) -> Iterator[Failure]:
        for value in values:
            for each in run.graph.objects(focus, other):
                if not _compares(holds, value, each):
                    yield Failure(f"is not {words} {shown(each)}, of {name}", value)

    return check


# Other shapes


def _not(site: Site, node: Term) -> Constraint:
    shape = site.shape_at(node)
    return _each(lambda run, value: not run.conforms(shape, value), "fits a shape that it must not")


def _node(site: Site, node: Term) -> Constraint:
    shape = site.shape_at(node)

    def check(run: Validation, _: Term, values: Sequence[Term]) -> Iterator[Failure]:
        for value in values:
            if found := run.results(shape, value):
                yield Failure(f"does not fit its shape: {found[0]}", value)

    return check


def _logical(holds: Callable[[list[bool]], bool], cause: str, site: Site, head: Term) -> Constraint:
    shapes = list(map(site.shape_at, site.shapes.members(head)))
    return _each(lambda run, value: holds([run.conforms(each, value) for each in shapes]), cause)


def _qualified(holds: Callable[[int, int], bool], words: str, site: Site, term: Term) -> Constraint:
    bound, own = _count(term), site.values("qualifiedValueShape")
    if not own:
        return lambda *_: ()
    shapes, is_disjoint = site.shapes, TRUE in site.values("qualifiedValueShapesDisjoint")
    shape = site.shape_at(own[0])
    siblings = [
        site.shape_at(other)
        for parent in (shapes.subjects(sh("property"), site.node) if is_disjoint else ())
        for sibling in shapes.objects(parent, sh("property"))
        for other in shapes.objects(sibling, sh("qualifiedValueShape"))
        if other not in own
    ]

    def check(run: Validation, _: Term, values: Sequence[Term]) -> Iterator[Failure]:
        fitting = [value for value in values if run.conforms(shape, value)]
        count = sum(not any(run.conforms(each, value) for each in siblings) for value in fitting)
        if not holds(count, bound):
            yield Failure(f"has {count} of the values that a shape describes, and {words} {bound}")

    return check


# The rest


def _closed(site: Site, flag: Term) -> Constraint:
    shapes = site.shapes
    allowed = {p for each in site.values("property") for p in shapes.objects(each, sh("path"))}
    allowed.update(p for each in site.values("ignoredProperties") for p in shapes.members(each))

    def check(run: Validation, _: Term, values: Sequence[Term]) -> Iterator[Failure]:
        for value in values if flag == TRUE else ():
            for p in (p for p in run.graph.predicates(value) if p not in allowed):
                for each in run.graph.objects(value, p):
                    yield Failure("is not allowed, as the shape is closed", each, p)

    return check


def _has_value(_: Site, wanted: Term) -> Constraint:
    failures = [Failure(f"lacks the value {shown(wanted)}")]
    return lambda _, __, values: () if wanted in values else failures


def _in(site: Site, head: Term) -> Constraint:
    allowed = dict.fromkeys(site.shapes.members(head))
    cause = f"is not one of {_listed(list(map(shown, allowed)))}"
    return _each(lambda _, value: value in allowed, cause)


_LEAST, _MOST = (operator.ge, "needs at least"), (operator.le, "may have at most")
COMPONENTS: dict[str, Callable[[Site, Term], Constraint]] = {
    "class": _class,
    "datatype": _datatype,
    "nodeKind": _node_kind,
    "minCount": partial(_cardinality, *_LEAST),
    "maxCount": partial(_cardinality, *_MOST),
    "minExclusive": partial(_range, operator.gt, "above"),
    "minInclusive": partial(_range, operator.ge, "at least"),
    "maxExclusive": partial(_range, operator.lt, "below"),
    "maxInclusive": partial(_range, operator.le, "at most"),
    "minLength": partial(_length, operator.ge, "at least"),
    "maxLength": partial(_length, operator.le, "at most"),
    "pattern": _pattern,
    "languageIn": _language_in,
    "uniqueLang": _unique_language,
    "equals": _equals,
    "disjoint": _disjoint,
    "lessThan": partial(_less, operator.lt, "below"),
    "lessThanOrEquals": partial(_less, operator.le, "at most"),
    "not": _not,
    "and": partial(_logical, all, "does not fit all the shapes of sh:and"),
    "or": partial(_logical, any, "fits none of the shapes of sh:or"),
    "xone": partial(
        _logical, lambda fits: sum(fits) == 1, "does not fit just one shape of sh:xone"
    ),
    "node": _node,
    "qualifiedMinCount": partial(_qualified, *_LEAST),
    "qualifiedMaxCount": partial(_qualified, *_MOST),
    "closed": _closed,
    "hasValue": _has_value,
    "in": _in,
}
"""By the name of the parameter that makes one. `sh:property` is part of a `Shape`."""
NEED_A_PATH = "minCount", "maxCount", "uniqueLang", "lessThan", "lessThanOrEquals"
FLAGS = "closed", "uniqueLang", "deactivated", "qualifiedValueShapesDisjoint"
