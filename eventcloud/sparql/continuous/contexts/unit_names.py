"""Works out a unit from its name in QUDT or OM, such as CentiM-PER-SEC or kilometrePerHour.

Both vocabularies spell a unit as a product of simple ones, so a table of those gives nearly all.
"""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import cache, lru_cache

from eventcloud.errors import InputError
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import Term, literal
from eventcloud.sparql.continuous.contexts import scales, simple_units
from eventcloud.sparql.continuous.contexts.quantities import CURRENCY, Unit
from eventcloud.sparql.continuous.contexts.usual_units import CURRENCY_NAMES, QUDT_NAMES

_QUDT, _OM = COMMON_PREFIXES["unit"], COMMON_PREFIXES["om"]
_IRI = re.compile(rf"<(?:https?://qudt\.org/vocab/unit/|({re.escape(_OM)}))([\w-]{{1,100}})>")
_CURRENCY_IRI = re.compile(r"<https?://qudt\.org/vocab/(?:currency/|unit/CCY_)([A-Z]{3})>")
_PI = Fraction("3.1415926535897932384626433832795028841971693993751")  # as in Pint

_PREFIXES = {
    name: Fraction(10) ** (sign * (place + 1 if place < 2 else 3 * (place - 1)))
    for place, pair in enumerate(simple_units.PREFIXES.split(";"))
    for name, sign in zip(pair.split(), (1, -1), strict=True)
} | {name: Fraction(1024**n) for n, name in enumerate(simple_units.BINARY_PREFIXES.split(), 1)}
_PREFIX = "|".join(_PREFIXES)
_QUDT_PART = re.compile(rf"({_PREFIX})?(\w+?)([2-9])?")
_VOLT_AMPERE = re.compile(rf"\b((?:{_PREFIX})?)V-A(_Reactive)?\b")
_LEVEL = re.compile(r"DeciB-(Milli)?W\b")  # no product, but a level above so much power
_OM_POWERS = {"square": 2, "cubic": 3, "squared": 2, "cubed": 3, "tothepower-2": -2}
_OM_CURRENCIES: dict[str, str] = dict(map(str.split, simple_units.OM_CURRENCIES.split(";")))


def currency_code(iri: Term) -> str | None:
    """The ISO 4217 code of the currency that an IRI names, if it names one."""
    if match := _CURRENCY_IRI.fullmatch(iri):
        return match[1]
    return CURRENCY_NAMES.get(iri) or _OM_CURRENCIES.get(iri.removeprefix(f"<{_OM}")[:-1])


def currency(code: str) -> Unit:
    """The currency with this code, as a unit that no rate joins to any other."""
    iris = [f"<{_QUDT}CCY_{code}>", f"<http://qudt.org/vocab/currency/{code}>", literal(code)]
    iris += [f"<{_OM}{name}>" for name, its_code in _OM_CURRENCIES.items() if its_code == code]
    iris += [iri for iri, its_code in CURRENCY_NAMES.items() if its_code == code]
    return Unit(code, CURRENCY, code, iris=tuple(iris))


def unit_named_by(term: Term) -> Unit | None:
    """The unit for an IRI, or for a literal with a UN/CEFACT code. None if it is not known."""
    return _unit_named_by(term) if len(term) < 200 else None


@lru_cache(maxsize=4096)
def _unit_named_by(term: Term) -> Unit | None:
    if code := currency_code(term):
        return currency(code)
    match = _IRI.fullmatch(f"<{_QUDT}{QUDT_NAMES[term]}>" if term in QUDT_NAMES else term)
    if not match:
        return None
    is_om, name = match.groups()
    qudt, om = _simple_units()
    try:
        parts = list(_om_parts(name) if is_om else _qudt_parts(name))
        product = _product(parts, om if is_om else qudt)
        zero = None
        if len(parts) == 1 and parts[0][2] == 1:
            zero = Fraction(simple_units.ZERO_IN_KELVIN.get(parts[0][1], 0))
        return scales.unit_of(f"{'om' if is_om else 'unit'}:{name}", product, zero, (term,))
    except (KeyError, InputError):  # a part is unknown, or the factor is absurdly long
        return None


def qudt_scale(name: str) -> scales.Scale:
    return scales.multiplied(_product(list(_qudt_parts(name)), _simple_units()[0]))


_Part = tuple[str | None, str, int]
"""A prefix, a simple unit and a power."""


def _product(parts: list[_Part], simple: dict[str, scales.Scale]) -> scales.Product:
    product = []
    for prefix, name, power in parts:
        scale = scales.money(name[4:]) if name.startswith("CCY_") else simple[name]
        factor = _PREFIXES[prefix.capitalize()] if prefix else 1
        product.append((scales.Scale(factor * scale.factor, scale.roots), power))
    return product


def _qudt_parts(name: str) -> Iterator[_Part]:
    """Splits a QUDT name into simple units with their powers. All that follows PER divides."""
    name = simple_units.IRREGULAR.get(name, name)
    name = _LEVEL.sub(lambda match: "DeciB_M" if match[1] else "DeciB_W", name)
    name = _VOLT_AMPERE.sub(lambda match: f"{match[1]}VA{'R' * bool(match[2])}", name)
    sign = 1
    for word in name.split("-"):
        if word == "PER" and sign == 1:
            sign = -1
        elif match := _QUDT_PART.fullmatch(word):
            yield match[1], match[2], sign * int(match[3] or 1)
        else:
            raise KeyError(word)


def _om_parts(name: str) -> Iterator[_Part]:
    """Splits an OM name in the same way. All that follows Per or reciprocal divides."""
    pattern, names = _om_pattern()
    at, sign = 0, 1
    while at < len(name):
        if not (match := pattern.match(name, at)):
            raise KeyError(name[at:])
        divides, before, prefix, unit, after = match.groups("")
        if divides == "Per" and name.startswith("reciprocal"):  # it could be read in two ways
            raise KeyError(name)
        at, sign = match.end(), -1 if divides else sign
        power = _OM_POWERS.get(before.lower(), 1) * _OM_POWERS.get(after.lower(), 1)
        yield prefix, names[unit.lower()], sign * power


@cache
def _om_pattern() -> tuple[re.Pattern[str], dict[str, str]]:
    """The pattern for one part of an OM name, and the simple units' names by their lower case."""
    names = {name.lower(): name for name in _simple_units()[1]}
    units = "|".join(sorted(names, key=len, reverse=True))
    pattern = (
        f"(per|reciprocal)??(square|cubic)?({_PREFIX})??({units})(squared|cubed|tothepower-2)?"
    )
    return re.compile(f"(?i:{pattern})(?![a-z])"), names


@cache
def _simple_units() -> tuple[dict[str, scales.Scale], dict[str, scales.Scale]]:
    """The table of simple units, parsed: by QUDT's names, and by OM's."""
    qudt: dict[str, scales.Scale] = {}
    om = {name: scales.money(code) for name, code in _OM_CURRENCIES.items()}
    for line in filter(None, simple_units.SIMPLE_UNITS.splitlines()):
        qudt_names, om_names, definition = map(str.split, line.split(";"))
        scale = scales.ONE
        for word in definition:
            if word[0].isdigit() or word == "pi":
                scale = scale.times(scales.Scale(_PI if word == "pi" else Fraction(word), {}))
            elif word.islower():
                scale = scale.times(scales.Scale(Fraction(1), {word: 1}))
            else:
                scale = scale.times(scales.multiplied(_product(list(_qudt_parts(word)), qudt)))
        qudt |= dict.fromkeys(qudt_names, scale)
        om |= dict.fromkeys(om_names, scale)
    return qudt, om
