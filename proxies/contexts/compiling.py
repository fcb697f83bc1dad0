"""Compiles two declared contexts, a party's own and the common one, into a `ContextMapping`.

Names of units and terms are resolved here, and a conversion that is sure to fail is refused now.
"""

from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.proxies.contexts.declaration import Declaration, listed
from eventcloud.proxies.contexts.units import Units
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.terms import Term, is_iri, literal
from eventcloud.rdf.user_terms import Position, parse_term
from eventcloud.rdf.validation import checked_iri
from eventcloud.sparql.continuous.contexts.mapping import (
    CompiledContext,
    ContextMapping,
    UnitFunction,
    UnitRule,
)
from eventcloud.sparql.continuous.contexts.quantities import CURRENCY, Unit, conversion
from eventcloud.sparql.schema_org import both_spellings


def mapping_between(
    own: Declaration, common: Declaration, *, publishes: bool
) -> tuple[ContextMapping, dict[int, UnitFunction]]:
    """The mapping, and its rules' Python functions, as `ContextMapping.convert` takes them."""
    units = Units(
        (_unit_name(side, name), rate)
        for side in (own, common)
        for name, rate in side.rates.items()
    )
    terms = {_term(own, a, "predicate"): _term(own, b, "predicate") for a, b in own.terms.items()}
    if publishes:  # a subscriber's query takes either spelling by itself
        spelt = {each: b for a, b in terms.items() for each in both_spellings(a)}
        terms |= {a: b for a, b in spelt.items() if a not in terms and a not in terms.values()}
    if chained := terms.keys() & terms.values():
        raise InputError(f"{excerpt(min(chained))} is both an own term and a common one")
    mine, functions = _side(own, units, terms)
    shared, _ = _side(common, units, {})
    if functions and not publishes:
        raise InputError("only a publisher's context can have a function; use a rate instead")
    source, target = (mine, shared) if publishes else (shared, mine)
    wanted = [*target.units.values(), *(rule.unit for rule in target.rules)]
    for rule in source.rules:  # what is sure to fail does so now
        alike = (r.unit for r in target.rules if r == replace(rule, unit=r.unit))
        if unit := next(alike, None) or target.units.get(rule.unit.quantity):
            conversion(rule.unit, unit)
    if CURRENCY in source.units and CURRENCY in target.units:
        conversion(source.units[CURRENCY], target.units[CURRENCY])
    known = units.known({unit.quantity for unit in wanted})
    return ContextMapping(source, target, known, terms, publishes), functions


def _side(
    declared: Declaration, units: Units, terms: dict[Term, Term]
) -> tuple[CompiledContext, dict[int, UnitFunction]]:
    """Compiles one context. Rules with conditions come first, since the first that fits is used."""

    def term(text: str, position: Position) -> Term:
        found = _term(declared, text, position)
        return terms.get(found, found)

    rules, functions = [], dict[int, UnitFunction]()
    for values in sorted(declared.values, key=lambda each: not each.when):
        when = [
            (term(key, "predicate"), [term(each, "object") for each in listed(objects)])
            for key, objects in values.when.items()
        ]
        if any(is_iri(each) and each.count("*") > 1 for _, objects in when for each in objects):
            raise InputError("an IRI in `when` may have only one *")
        for predicate in listed(values.predicate):
            unit = units.named(_unit_name(declared, values.unit))
            rules.append(UnitRule(term(predicate, "predicate"), when, unit))
            if values.function:
                functions[id(rules[-1])] = partial(_call, values.function)
    compiled = CompiledContext(rules, _by_quantity(declared, units), _zone(declared.timezone))
    return compiled, functions


def _by_quantity(declared: Declaration, units: Units) -> dict[str, Unit]:
    chosen = [units.named(_unit_name(declared, name)) for name in listed(declared.units)]
    if declared.currency:
        chosen.append(units.named(declared.currency))
        if chosen[-1].quantity != CURRENCY:
            raise InputError(f"the currency must be a code such as EUR, not {chosen[-1].name!r}")
    found: dict[str, Unit] = {}
    for unit in chosen:
        if (other := found.setdefault(unit.quantity, unit)) != unit:
            raise InputError(
                f"{other.name} and {unit.name} measure the same thing; keep one in `units`, and "
                "say under `values` where the other applies"
            )
    return found


def _unit_name(declared: Declaration, name: str) -> str:
    return _term(declared, name, "subject") if ":" in name else name


def _zone(name: str) -> str:
    try:
        return name and ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"the time zone {excerpt(name)!r} is unknown; write one like Europe/Berlin or UTC"
        ) from None


def _term(declared: Declaration, text: str, position: Position) -> Term:
    prefix, colon, rest = text.strip().partition(":")
    if colon and prefix in declared.prefixes:
        return checked_iri(declared.prefixes[prefix] + rest)
    if position == "object" and not colon and text[:1].isalpha() and text not in ("true", "false"):
        return literal(text)
    return parse_term(text, position)


def _call(function: Any, number: Fraction) -> Fraction:
    try:
        result = function(number)
        return Fraction(Decimal(repr(result)) if type(result) is float else result)
    except Exception as error:
        raise InputError(f"its function failed on {number}: {error!r}") from error
