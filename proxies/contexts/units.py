"""From the name of a unit to its exact factor and offset, by way of Pint and the rate tables."""

import re
from collections.abc import Iterable
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.proxies.contexts.unit_names import IRIS, NAMES
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.terms import Term, literal
from eventcloud.rdf.typed import parse_term
from eventcloud.sparql.lenses.quantities import CURRENCY, Unit

_CODE = re.compile(r"[A-Z]{3}")
_NOT_MONEY = "BAR BTU DEG HPA KMH KPA KPH KWH LBS LUX MPH MWH PPB PPM PSI RPM"
_CURRENCY_IRI = re.compile(r"<http://qudt.org/vocab/(?:currency/|unit/CCY_)([A-Z]{3})>")
_RATE = re.compile(r"\s*(\d{1,30}(?:\.\d{1,30})?)(?:\s*/\s*(\d{1,30}(?:\.\d{1,30})?))?\s+(\S.*)")
# Pint would work out any arithmetic, however long that took.
_FACTOR = r"(?:[^\W\d]|[°%])[\w°]{0,40}(?:(?:\*\*|\^)-?\d)?"
_EXPRESSION = re.compile(rf"(?:1/)?{_FACTOR}(?:(?: ?[*/] ?| ){_FACTOR}){{0,5}}")


class Units:
    def __init__(self, rates: Iterable[tuple[str, str]]) -> None:
        """Where rates disagree, the earlier wins."""
        self._defined: dict[str, Unit] = {}
        self._used: dict[Unit, None] = {}
        rates = [(name.strip(), rate) for name, rate in rates]
        while rates:
            self._define(*rates.pop(_next_to_define(rates, self._defined)))
        self._used.clear()

    def named(self, name: str) -> Unit:
        name = _plain_name(name.strip())
        unit = self._defined.get(name) or (_money(name) if _is_code(name) else _physical(name))
        self._used[unit] = None
        return unit

    def known(self, quantities: set[str]) -> dict[Term, Unit]:
        """Those of these quantities, by the terms that may name them in an event."""
        units = [*self._used, *self._defined.values()]
        units += map(self.named, IRIS) if quantities else ()
        wanted = (each for each in units if each.quantity in quantities)
        return {iri: unit for unit in wanted for iri in unit.iris}

    def _define(self, name: str, rate: str) -> None:
        match = _RATE.fullmatch(rate)
        if not match or not Fraction(match[1]) or not Fraction(match[2] or 1):
            raise InputError(f'the rate of {excerpt(name)} must be like "0.92 EUR", and above zero')
        other = self.named(match[3])
        factor = Fraction(match[1]) / Fraction(match[2] or 1) * Fraction(other.factor)
        if not _is_code(name):
            unit = replace(other, name=name, factor=str(factor), iris=(_own_iri(name),))
            self._defined.setdefault(name, unit)
            return
        unit = self._defined.setdefault(name, _money(name))
        if other.quantity != CURRENCY:
            raise InputError(f"the rate of {name} must be in a currency, and {other.name} is none")
        if unit.base != other.base:  # all that is joined to it moves to the other's base
            self._defined[other.name] = other
            scale = factor / Fraction(unit.factor)
            for key, each in self._defined.items():
                if each.base == unit.base:
                    moved = str(Fraction(each.factor) * scale)
                    self._defined[key] = replace(each, base=other.base, factor=moved)


def _next_to_define(rates: list[tuple[str, str]], defined: dict[str, Unit]) -> int:
    """The first that does not build on a unit which a later rate has yet to define."""
    waiting = {name for name, _ in rates if not _is_code(name)} - defined.keys()
    for place, (name, rate) in enumerate(rates):
        match = _RATE.fullmatch(rate)
        if not match or match[3].strip() not in waiting - {name}:
            return place
    raise InputError(f"the rate of {excerpt(rates[0][0])} builds on itself")


def _plain_name(name: str) -> str:
    if ":" not in name:
        return name.lower() if name in ("Celsius", "Fahrenheit", "Kelvin") else name
    iri = parse_term(name, "subject")
    if money := _CURRENCY_IRI.fullmatch(iri):
        return money[1]
    if iri not in NAMES:
        raise InputError(f"the unit {excerpt(iri)} is unknown; give it by name, as in km/h")
    return NAMES[iri]


def _is_code(name: str) -> bool:
    return bool(_CODE.fullmatch(name)) and name not in _NOT_MONEY


def _own_iri(name: str) -> Term:
    return f"<urn:x-eventcloud:unit:{quote(name, safe='')}>"


def _money(code: str) -> Unit:
    qudt = f"<http://qudt.org/vocab/unit/CCY_{code}>", f"<http://qudt.org/vocab/currency/{code}>"
    return Unit(code, CURRENCY, code, iris=(*qudt, literal(code), *IRIS.get(code, ())))


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry(non_int_type=Fraction)


@lru_cache(maxsize=1024)
def _physical(name: str) -> Unit:
    scale = _scale(name)
    same = (each for each in IRIS if not _is_code(each) and _scale(each) == scale)
    iris = IRIS.get(name) or tuple(iri for each in same for iri in IRIS[each])
    base, factor, offset = scale
    return Unit(name, base, base, str(factor), str(offset), iris or (_own_iri(name),))


@lru_cache(maxsize=1024)
def _scale(name: str) -> tuple[str, Fraction, Fraction]:
    if name in ("C", "F"):
        raise InputError(f"the unit {name} is ambiguous: write deg{name}, or its name in full")
    unknown = InputError(f"the unit {excerpt(name)!r} is unknown; write one like degF or km/h")
    if not _EXPRESSION.fullmatch(spelt := name.replace("℃", "degC").replace("℉", "degF")):
        raise unknown
    registry = _registry()
    try:
        unit = registry.parse_units(spelt)
    except Exception:  # Pint's parser raises many kinds
        raise unknown from None
    try:
        zero, one, two = (registry.Quantity(Fraction(n), unit).to_root_units() for n in range(3))
        offset, factor = Fraction(zero.magnitude), Fraction(one.magnitude - zero.magnitude)
        is_linear = factor > 0 and two.magnitude == offset + 2 * factor
    except Exception:
        is_linear = False
    if not is_linear:
        raise InputError(f"the unit {name} has no exact factor; convert it with a function")
    powers = sorted(one.unit_items())
    base = " ".join(f"{root}^{power}" for root, power in powers) or "1"
    is_difference = base == "kelvin^1" and "delta_" in next(iter(unit._units))
    return "difference in " * is_difference + base, factor, offset
