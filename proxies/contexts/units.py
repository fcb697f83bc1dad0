"""Resolves the name of a unit or a currency to its exact factor and offset.

Physical units come from Pint, computed in fractions. A context's `rates` define currencies and
units of its own.
"""

import re
from collections.abc import Iterable
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.terms import Term, is_iri
from eventcloud.rdf.user_terms import parse_term
from eventcloud.sparql.continuous.contexts.quantities import CURRENCY, Unit
from eventcloud.sparql.continuous.contexts.scales import Scale, unit_of
from eventcloud.sparql.continuous.contexts.unit_names import (
    currency,
    currency_code,
    qudt_scale,
    unit_named_by,
)
from eventcloud.sparql.continuous.contexts.usual_units import IRIS, NAMES

_CODE = re.compile(r"[A-Z]{3}")
_NOT_MONEY = "BAR BTU DEG HPA KMH KPA KPH KVA KWH LBS LUX MPH MVA MWH PPB PPM PSI RPM"
_USUAL_CURRENCIES = "EUR", "USD", "GBP", "JPY", "CHF"
_RATE = re.compile(r"\s*(\d{1,30}(?:\.\d{1,30})?)(?:\s*/\s*(\d{1,30}(?:\.\d{1,30})?))?\s+(\S.*)")
# Pint would work out any arithmetic, however long that took.
_FACTOR = r"(?:[^\W\d]|[°%])[\w°]{0,40}(?:(?:\*\*|\^)-?\d)?"
_EXPRESSION = re.compile(rf"(?:1/)?{_FACTOR}(?:(?: ?[*/] ?| ){_FACTOR}){{0,5}}")

_MISSING_FROM_PINT = [
    "volt_ampere_hour = volt_ampere * hour = VAh",
    "reactive_watt = watt = var = VAr = VAR",
    "reactive_watt_hour = watt * hour = varh = VArh = VARh",
    "parts_per_billion = 1e-9 = ppb",
]
_AS_IN_QUDT = {
    "volt_ampere": "VA",
    "volt_ampere_hour": "VA-HR",
    "reactive_watt": "VAR",
    "reactive_watt_hour": "VAR-HR",
    "becquerel": "BQ",
    "curie": "CI",
    "gray": "GRAY",
    "rads": "RAD_R",
    "sievert": "SV",
    "rem": "REM",
    "gauss": "GAUSS",
    "oersted": "OERSTED",
    "maxwell": "MX",
}
"""Pint knows only dimensions, so it takes a kVA for a kW; and its gauss is not one of the SI's."""


class Units:
    """Looks units up by name, given the rates of both contexts, and remembers which were used."""

    def __init__(self, rates: Iterable[tuple[str, str]]) -> None:
        """Where rates disagree, the earlier wins. One's name may be an IRI, in angle brackets."""
        self._defined: dict[str, Unit] = {}
        self._used: dict[Unit, None] = {}
        rates = [(name.strip(), rate) for name, rate in rates]
        while rates:
            self._define(*rates.pop(_next_to_define(rates, self._defined)))
        self._used.clear()

    def named(self, name: str) -> Unit:
        """The unit with this name, currency code or IRI."""
        name = _plain_name(name.strip())
        unit = self._defined.get(name) or (currency(name) if _is_code(name) else _physical(name))
        self._used[unit] = None
        return unit

    def known(self, quantities: set[str]) -> dict[Term, Unit]:
        """The declared units, and the usual ones of these quantities, by every term that names
        them.
        """
        declared = [*self._used]
        usual = map(self.named, [*IRIS, *_USUAL_CURRENCIES]) if quantities else ()
        wanted = [each for each in usual if each.quantity in quantities]
        units = [*declared, *wanted, *self._defined.values()]
        return {iri: unit for unit in units for iri in unit.iris}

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
        unit = self._defined.setdefault(name, currency(name))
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
    return currency_code(iri) or NAMES.get(iri, iri)


def _is_code(name: str) -> bool:
    return bool(_CODE.fullmatch(name)) and name not in _NOT_MONEY


def _own_iri(name: str) -> Term:
    return name if is_iri(name) else f"<urn:x-eventcloud:unit:{quote(name, safe='')}>"


@cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry(non_int_type=Fraction, on_redefinition="ignore")
    for definition in _MISSING_FROM_PINT:
        registry.define(definition)
    return registry


@lru_cache(maxsize=1024)
def _physical(name: str) -> Unit:
    unit = unit_named_by(name) if is_iri(name) else _from_pint(name)
    if unit is None:
        raise InputError(
            f"the unit {excerpt(name)} is unknown; give it by name, as in km/h, or under `rates`"
        )
    same = (each for each in IRIS if _size(_from_pint(each)) == _size(unit))
    iris = IRIS.get(name) or (*unit.iris, *(iri for each in same for iri in IRIS[each]))
    return replace(unit, iris=iris or (_own_iri(name),))


def _size(unit: Unit) -> tuple[str, str, str]:
    return unit.base, unit.factor, unit.offset


@lru_cache(maxsize=1024)
def _from_pint(name: str) -> Unit:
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
    parts = list(registry.Quantity(1, unit).unit_items())
    is_reading = len(parts) == 1 and not parts[0][0].startswith("delta_")
    product = [(_simple_scale(part), int(power)) for part, power in parts]
    return unit_of(name, product, offset if is_reading else None, ())


def _simple_scale(name: str) -> Scale:
    """Of one of Pint's units, which may have a prefix."""
    registry = _registry()
    for ending, qudt_name in _AS_IN_QUDT.items():
        if name.endswith(ending):
            prefix, _ = registry.get_root_units(name.removesuffix(ending) + "meter")
            return Scale(Fraction(prefix), {}).times(qudt_scale(qudt_name))
    factor, roots = registry.get_root_units(name)
    return Scale(Fraction(factor), dict(registry.Quantity(1, roots).unit_items()))
