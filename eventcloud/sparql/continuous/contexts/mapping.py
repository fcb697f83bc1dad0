"""`ContextMapping`, which rewrites triples from one context into another.

A value's unit is what its subject states, as with qudt:hasUnit, or else what the first rule that
fits says. Rules and statements look only at triples of the value's own subject, in its own graph,
and in common terms. A mapping is stored with its subscription, so fields may only be appended to
these classes.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import TypeAlias

from msgspec import Struct

from eventcloud.errors import InputError
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import Term, Triple, is_literal, literal
from eventcloud.sparql.continuous.contexts import quantities
from eventcloud.sparql.continuous.contexts.quantities import CURRENCY, IDENTITY, Unit, is_number
from eventcloud.sparql.continuous.contexts.scales import dimension
from eventcloud.sparql.continuous.contexts.unit_names import currency, currency_code, unit_named_by
from eventcloud.sparql.schema_org import both_spellings

_PREFIXES = COMMON_PREFIXES | {
    "qudt1": "http://qudt.org/1.1/schema/qudt#",
    "schema0": "http://schema.org/",
}


def _terms(names: str) -> dict[Term, None]:
    pairs = (name.split(":") for name in names.split())
    return dict.fromkeys(f"<{_PREFIXES[prefix]}{name}>" for prefix, name in pairs)


UNIT_PREDICATES = _terms(
    "qudt:hasUnit qudt:unit qudt1:unit om:hasUnit saref:isMeasuredIn schema:unitCode "
    "schema:priceCurrency schema0:unitCode schema0:priceCurrency"
)
VALUE_PREDICATES = _terms(
    "sosa:hasSimpleResult qudt:numericValue qudt:value qudt1:numericValue om:hasNumericalValue "
    "saref:hasValue rdf:value schema:value schema:price schema0:value schema0:price"
)
"""Those to which a statement of the unit applies, beside the ones that rules name."""

_HAS_UNIT = next(iter(UNIT_PREDICATES))
_CODES = _terms("schema:unitCode schema0:unitCode")
_CURRENCIES = _terms("schema:priceCurrency schema0:priceCurrency")
_OF_PRICES = _CURRENCIES | _terms("schema:price schema0:price")
_CURRENCY_CODE = re.compile(r'"([A-Z]{3})"')

Facts: TypeAlias = dict[Term, list[Term]]
"""One subject's objects, by predicate."""

UnitFunction: TypeAlias = Callable[[Fraction], Fraction]


class UnitRule(Struct, frozen=True, array_like=True, dict=True):
    """Says that a predicate's values are in `unit`, where their subject fits `when`."""

    predicate: Term
    when: list[tuple[Term, list[Term]]]
    """Each predicate must have one of its objects. A * in an IRI stands for any text."""
    unit: Unit

    @cached_property
    def predicates(self) -> list[Term]:
        return both_spellings(self.predicate)

    @cached_property
    def conditions(self) -> list[tuple[list[Term], list[Term]]]:
        """`when`, with schema.org's terms in both spellings."""
        return [
            (both_spellings(key), [term for each in wanted for term in both_spellings(each)])
            for key, wanted in self.when
        ]

    def fits(self, predicate: Term, facts: Facts) -> bool:
        return predicate in self.predicates and all(
            any(_is_like(o, each) for key in keys for o in facts.get(key, ()) for each in wanted)
            for keys, wanted in self.conditions
        )


def _is_like(term: Term, pattern: Term) -> bool:
    start, star, end = pattern.partition("*")
    if not star or is_literal(pattern):
        return term == pattern
    return term.startswith(start) and term.endswith(end, len(start))


class CompiledContext(Struct, frozen=True, array_like=True):
    """One side of a mapping: a context's rules, units and time zone, with all names resolved."""

    rules: list[UnitRule]
    units: dict[str, Unit]
    """The context's unit for each quantity."""
    timezone: str

    def rule_for(self, predicate: Term, facts: Facts) -> UnitRule | None:
        return next((rule for rule in self.rules if rule.fits(predicate, facts)), None)


class ContextMapping(Struct, frozen=True, array_like=True, dict=True):
    """The conversion from a publisher's context to the common one, or from that to a
    subscriber's.
    """

    source: CompiledContext
    target: CompiledContext
    known: dict[Term, Unit]
    """The declared units, and the usual ones of the wanted quantities. Guards allow for these."""
    terms: dict[Term, Term]
    """The common term for each of the publisher's or subscriber's own."""
    publishes: bool
    """Whether the common context is the target."""

    @cached_property
    def own_terms(self) -> dict[Term, Term]:
        """The inverse of `terms`."""
        exact = {common: own for own, common in reversed(self.terms.items())}
        return {
            each: own for common, own in exact.items() for each in both_spellings(common)
        } | exact

    @cached_property
    def value_predicates(self) -> dict[Term, None]:
        """The predicates whose objects may need converting. Empty if no unit is wanted."""
        rules = [*self.source.rules, *self.target.rules]
        if not (self.publishes or self.target.rules or self.target.units):
            return {}
        return VALUE_PREDICATES | dict.fromkeys(p for rule in rules for p in rule.predicates)

    @cached_property
    def relevant_predicates(self) -> dict[Term, None]:
        """The predicates of values, and of the triples that decide how those are converted."""
        rules = *self.source.rules, *self.target.rules
        keys = (key for rule in rules for some, _ in rule.conditions for key in some)
        values = self.value_predicates
        return values and values | UNIT_PREDICATES | dict.fromkeys(keys)

    def convert(
        self,
        triples: Sequence[Triple],
        functions: Mapping[int, UnitFunction] | None = None,
        faults: dict[Term, str] | None = None,
    ) -> list[Triple]:
        """Each triple's counterpart, in order, and then any unit that a publisher has to state.

        `functions` go before the rules of the source, by the `id` of those. With `faults`, a
        subject that cannot be converted is recorded there, and left as it is.
        """
        if self.publishes:
            triples = renamed(triples, self.terms)
        subjects: dict[Term, Facts] = defaultdict(dict)
        relevant = self.relevant_predicates
        for s, p, o in triples:
            if p in relevant:
                subjects[s].setdefault(p, []).append(o)
        changes: dict[Triple, Term] = {}
        stated: list[Triple] = []
        for subject, facts in subjects.items():
            try:
                own: dict[Triple, Term] = {}
                stated += self._convert_subject(subject, facts, functions or {}, own)
                changes |= own
            except InputError as error:
                cause = f"cannot convert {excerpt(subject)}: {error}"
                if faults is None:
                    raise InputError(cause) from None
                faults[subject] = cause
        result = [(t[0], t[1], changes.get(t, t[2])) for t in triples] if changes else list(triples)
        local = self.source.timezone if self.publishes else ""
        if local or self.target.timezone:
            for place, (s, p, o) in enumerate(result):
                if o.endswith(quantities.DATE_TIMES):
                    result[place] = s, p, quantities.in_zone(o, local, self.target.timezone)
        return result + stated if self.publishes else renamed(result, self.own_terms)

    def _convert_subject(
        self,
        subject: Term,
        facts: Facts,
        functions: Mapping[int, UnitFunction],
        changes: dict[Triple, Term],
    ) -> list[Triple]:
        """Puts one subject's new objects into `changes`. Returns any unit statement to add."""
        statements = [(p, o) for p in facts if p in UNIT_PREDICATES for o in facts[p]]
        if not _OF_PRICES.keys().isdisjoint(facts):  # then a unitCode tells what the price is for
            statements = [(p, o) for p, o in statements if p not in _CODES or self._is_money(p, o)]
        values = {p: found for p in facts if (found := self._values(p, facts[p]))}
        # Beside a value of the usual kind, a statement is about that and not about the others.
        covered = [p for p in values if p in VALUE_PREDICATES] or list(values)
        stated_targets, unstated = [], []
        for predicate, terms in values.items():
            given, wanted = (side.rule_for(predicate, facts) for side in (self.source, self.target))
            is_stated = bool(statements) and predicate in covered
            source = given.unit if given else None
            if is_stated:
                source = self._stated(statements, wanted, any(map(is_number, terms)))
            target = wanted.unit if wanted else source and self.target.units.get(source.quantity)
            if not is_stated:
                source, target = self._completed(predicate, terms, source, target)
            if source is None or target is None:
                continue
            function = None if is_stated else functions.get(id(given))
            for term in terms:
                value = term
                if function and (number := quantities.exact_number(term)) is not None:
                    value = quantities.number_term(function(number))
                changes[subject, predicate, term] = quantities.converted(value, source, target)
            if is_stated:
                stated_targets.append(target)
            elif self.publishes and not wanted and predicate in VALUE_PREDICATES:
                unstated.append(target)
        if len(set(stated_targets)) > 1:
            raise InputError("it states one unit, and its values are wanted in several")
        for p, o in statements if stated_targets else ():
            changes[subject, p, o] = _named_like(o, stated_targets[0])
        is_clear = len(unstated) == len(values) == 1
        return [(subject, _HAS_UNIT, unstated[0].iris[0])] if is_clear else []

    def _values(self, predicate: Term, objects: list[Term]) -> list[Term]:
        """The objects to convert.

        Text where a number belongs is an error only for its publisher.
        """
        is_value = is_literal if self.publishes else is_number
        return list(filter(is_value, objects)) if predicate in self.value_predicates else []

    def _stated(
        self, statements: list[tuple[Term, Term]], wanted: UnitRule | None, has_numbers: bool
    ) -> Unit | None:
        """The unit that the subject states. None if the target has no unit for its quantity."""
        named = list(dict.fromkeys(filter(None, (self._unit(*each) for each in statements))))
        units = [unit for unit in named if unit.quantity in self._wanted]
        if any(quantities.conversion(units[0], other) != IDENTITY for other in units[1:]):
            raise InputError(f"it states several units: {', '.join(u.name for u in units)}")
        if units:
            return units[0]
        predicate, term = statements[0]
        if wanted:
            raise InputError(f"no conversion from {excerpt(term)} to {wanted.unit.name} is known")
        if not named and has_numbers and self._may_be_wanted(predicate):
            raise InputError(
                f"its unit {excerpt(term)} is unknown; a context's `rates` can define it"
            )
        for unit in () if self.publishes else named:
            if alike := self._by_dimension.get(dimension(unit.quantity)):
                raise InputError(
                    f"{unit.name} measures something else than {alike.name}; add a unit for that "
                    "to the context"
                )
        return None

    @cached_property
    def _wanted(self) -> set[str]:
        return {*self.target.units, *(rule.unit.quantity for rule in self.target.rules)}

    @cached_property
    def _by_dimension(self) -> dict[str, Unit]:
        return {dimension(quantity): unit for quantity, unit in self.target.units.items()}

    def _may_be_wanted(self, predicate: Term) -> bool:
        """Whether an unknown unit, stated like this, may be of a quantity in the target's units."""
        if predicate in _CURRENCIES:
            return CURRENCY in self.target.units
        return any(each != CURRENCY or predicate not in _CODES for each in self.target.units)

    def _unit(self, predicate: Term, term: Term) -> Unit | None:
        """The unit that a statement names, if it is known.

        A currency without a rate still counts.
        """
        if predicate in _CURRENCIES and is_literal(term):
            code = match[1] if (match := _CURRENCY_CODE.fullmatch(term)) else None
        elif not (code := currency_code(term)):
            return self.known.get(term) or unit_named_by(term)
        unit = self.known.get(literal(code or ""))
        return unit if unit and unit.quantity == CURRENCY else currency(code) if code else None

    def _is_money(self, predicate: Term, term: Term) -> bool:
        unit = self._unit(predicate, term)
        return unit is not None and unit.quantity == CURRENCY

    def escapes_guards(self, statements: list[tuple[Term, Term]]) -> bool:
        """Whether an event that states these units must be matched whatever its numbers are.

        That is so for a unit that `stored_guard` did not allow for, or that has to be reported as
        unknown.
        """
        for predicate, term in statements if self.value_predicates else ():
            if (unit := self._unit(predicate, term)) is None:
                return True
            target = self.target.units.get(unit.quantity)
            is_allowed_for = target and target.base == unit.base and term in self.known
            if dimension(unit.quantity) in self._by_dimension and not is_allowed_for:
                return True
        return False

    def _completed(
        self, predicate: Term, terms: list[Term], source: Unit | None, target: Unit | None
    ) -> tuple[Unit | None, Unit | None]:
        """Where one side's rule names the quantity, the other side's `units` name its unit."""
        source = source or (target and self.source.units.get(target.quantity))
        if not self.publishes and target and not source:
            fault = "neither the event nor the cloud's common context gives the unit of"
        elif self.publishes and source and not target:
            fault = f"the cloud's common context has no unit to convert {source.name} to, for"
        elif self.publishes and not target and self._has_stray_units and any(map(is_number, terms)):
            fault = "no `values` rule, of the publisher or of the cloud, gives the unit of"
        else:
            return source, target
        raise InputError(f"{fault} its {excerpt(predicate)}")

    @cached_property
    def _has_stray_units(self) -> bool:
        """Whether the publisher declares units, and no rule ties any of them to a value."""
        placed = {rule.unit.quantity for rule in (*self.source.rules, *self.target.rules)}
        return bool(self.source.units) and placed.isdisjoint(self.source.units)


def _named_like(old: Term, unit: Unit) -> Term:
    """The unit's name in the vocabulary that the statement used, if it has one there."""
    namespace = old[: old.rfind("/") + 1] if not is_literal(old) else '"'
    alike = (each for each in unit.iris if each.startswith(namespace))
    return old if old in unit.iris else next(alike, unit.iris[0])


def renamed(triples: Sequence[Triple], names: Mapping[Term, Term]) -> list[Triple]:
    if not names:
        return list(triples)
    get = names.get
    return [(get(s, s), get(p, p), get(o, o)) for s, p, o in triples]
