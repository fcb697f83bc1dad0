"""Every unit of QUDT and OM is given the factor that the vocabulary's own data gives it, or none.

It needs qudt.ttl (QUDT's VOCAB_QUDT-UNITS-ALL.ttl) and om.rdf (OM's om-2.0.rdf) in the folder
$EVENTCLOUD_UNITS, or else in ../shared/data/units. Run it with -s to see the coverage.
"""

import os
import re
from collections import defaultdict
from fractions import Fraction
from pathlib import Path

import pyoxigraph
import pytest

from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.sparql.continuous.contexts.unit_names import unit_named_by
from eventcloud.sparql.continuous.contexts.usual_units import QUDT_NAMES

DEFAULT = Path(__file__).parents[4] / "shared" / "data" / "units"
FOLDER = Path(os.environ.get("EVENTCLOUD_UNITS", DEFAULT))
QUDT, OM = COMMON_PREFIXES["unit"], COMMON_PREFIXES["om"]
ROOTS = {"A": "mole", "E": "ampere", "L": "meter", "I": "candela", "M": "gram", "H": "kelvin"}
ROOTS |= {"T": "second"}
OM_BASES = "metre", "kilogram", "second-Time", "ampere", "kelvin", "mole", "candela", "one", "bit"
SLIPS_OF_OM = {"microsecond-Angle", "nanokatalPerMilligram"}
"""Their definitions contradict their own names and symbols."""
ROUNDING = 5e-5  # the data rounds some factors to five digits

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason=f"QUDT and OM are not in {FOLDER}")


def load(name, namespace):
    """By each subject's name, the values of each property."""
    found = defaultdict(lambda: defaultdict(list))
    for s, p, o, _ in pyoxigraph.parse(path=FOLDER / name, lenient=True):
        if s.value.startswith(namespace):
            value = o.value.removeprefix(namespace)
            found[s.value.removeprefix(namespace)][re.split("[/#]", p.value)[-1]].append(value)
    return found


@pytest.fixture(scope="module")
def qudt():
    return load("qudt.ttl", QUDT)


@pytest.fixture(scope="module")
def om():
    return load("om.rdf", OM)


def in_si(unit):
    """Its factor with the kilogram for the gram, and its dimension."""
    powers = {root: int(power) for root, power in re.findall(r"(\S+)\^(-?\d+)", unit.base)}
    factor = Fraction(unit.factor) / Fraction(1000) ** powers.get("gram", 0)
    return float(factor), {root: powers[root] for root in ROOTS.values() if root in powers}


def has_factor(unit):
    """Whether it is not one of a kind, such as pH or a currency."""
    roots = re.findall(r"([^\s#]+)\^", re.sub(r"#\S+", "", unit.base))
    return unit.quantity != "currency" and set(roots) <= {*ROOTS.values(), "radian", "bit", "count"}


def test_qudt(qudt):
    units = {name: unit_named_by(f"<{QUDT}{name}>") for name in qudt}
    wrong, compared = {}, 0
    for name, unit in units.items():
        [multiplier] = qudt[name]["conversionMultiplier"] or [0]
        if unit and has_factor(unit) and float(multiplier):
            compared += 1
            vector = re.findall(r"([A-Z])(-?\d+)", qudt[name]["hasDimensionVector"][0])
            dimension = {ROOTS[axis]: int(n) for axis, n in vector if axis in ROOTS and int(n)}
            offset = float(multiplier) * float(next(iter(qudt[name]["conversionOffset"]), 0))
            expected = pytest.approx(float(multiplier), rel=ROUNDING, abs=0), dimension
            if in_si(unit) != expected or float(Fraction(unit.offset)) != pytest.approx(offset):
                wrong[name] = in_si(unit), expected
    known = sum(map(bool, units.values()))
    print(f"QUDT: {known} of {len(units)} known, {compared} compared")
    assert not wrong
    assert known > 0.94 * len(units)


def defined_factor(om, name, depth=0):
    """By OM's own definitions, down to the base units. None where they end."""
    facts = {key: values[0] for key, values in om[name].items() if values} if name in om else {}
    if name in OM_BASES or depth > 12:  # some definitions go in circles
        return 1 if name in OM_BASES else None
    powers = {"hasNumerator": 1, "hasDenominator": -1, "hasTerm1": 1, "hasTerm2": 1}
    powers["hasBase"] = int(facts.get("hasExponent", 1))
    powers = {"hasUnit": 1} if "hasUnit" in facts else powers
    parts = [(defined_factor(om, facts[k], depth + 1), n) for k, n in powers.items() if k in facts]
    if not parts or any(each is None for each, _ in parts):
        return None
    factor = float(om[facts["hasPrefix"]]["hasFactor"][0]) if "hasPrefix" in facts else 1
    for each, power in parts:
        factor *= each**power
    return factor * float(facts.get("hasFactor", 1))


def test_om(om):
    is_unit = re.compile(r"\w*Unit(Division|Multiplication|Exponentiation|Multiple)?").fullmatch
    names = [name for name, facts in om.items() if any(map(is_unit, facts["type"]))]
    units = {name: unit_named_by(f"<{OM}{name}>") for name in names}
    wrong, compared = {}, 0
    for name, unit in units.items():
        if unit and has_factor(unit) and (factor := defined_factor(om, name)):
            compared += 1
            if in_si(unit)[0] != pytest.approx(factor, rel=ROUNDING, abs=0):
                wrong[name] = in_si(unit), factor
        for each in om[name]["hasDimension"] if unit and has_factor(unit) else ():
            kinds = "AmountOfSubstance ElectricCurrent Length LuminousIntensity Mass"
            kinds += " ThermodynamicTemperature Time"
            given = (om[each][f"hasSI{kind}DimensionExponent"] for kind in kinds.split())
            powers = {root: int(n[0]) for root, n in zip(ROOTS.values(), given, strict=True)}
            if in_si(unit)[1] != {root: n for root, n in powers.items() if n}:
                wrong[name] = in_si(unit), each
    known = sum(map(bool, units.values()))
    print(f"OM: {known} of {len(units)} known, {compared} compared")
    assert wrong.keys() <= SLIPS_OF_OM
    assert known > 0.93 * len(units)


def test_every_name_that_is_written_exists(qudt, om):
    for term, name in QUDT_NAMES.items():
        assert name in qudt
        assert not term.startswith(f"<{OM}") or term[len(OM) + 1 : -1] in om, term
        if term[0] == '"' and name != "NUM":
            assert term[1:-1] in qudt[name]["uneceCommonCode"]
