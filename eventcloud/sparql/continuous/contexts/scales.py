"""A unit as a factor and a product of roots, which is the form in which units are combined."""

from collections.abc import Iterable
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from eventcloud.rdf.terms import Term
from eventcloud.sparql.continuous.contexts.quantities import CURRENCY, Unit

_FORCE = {"gram": 1, "meter": 1, "second": -2}


class Scale(NamedTuple):
    """A unit as a factor times base dimensions, the *roots*: km/h is 5/18 meter^1 second^-1."""

    factor: Fraction
    roots: dict[str, int]
    """Each with its power. `simple_units` says what those with # and ? are."""

    def times(self, other: "Scale", power: int = 1) -> "Scale":
        roots = dict(self.roots)
        for root, exponent in other.roots.items():
            roots[root] = roots.get(root, 0) + exponent * power
        kept = {root: exponent for root, exponent in roots.items() if exponent}
        return Scale(self.factor * other.factor**power, kept)


ONE = Scale(Fraction(1), {})
Product = list[tuple[Scale, int]]
"""Simple units with their powers, as a name lists them."""


def multiplied(product: Iterable[tuple[Scale, int]]) -> Scale:
    return reduce(lambda total, factor: total.times(*factor), product, ONE)


def unit_of(name: str, product: Product, zero: Fraction | None, iris: tuple[Term, ...]) -> Unit:
    """The unit that is this product of simple ones.

    `zero` is where a temperature scale begins, in kelvins. Without it, a temperature is a
    difference.
    """
    factor, roots = multiplied(product)
    factors = [scale.roots for scale, power in product if power == 1]
    if len(product) == 2 and _FORCE in factors and {"meter": 1} in factors:
        roots = roots | {"#torque": 1}
    if roots != {"count": 1}:  # so many a second is a frequency, but so many is no percentage
        roots = {root: power for root, power in roots.items() if root != "count"}
    base = _written(roots)
    quantity = _written({root: power for root, power in roots.items() if root[0] != "?"})
    if roots == {"kelvin": 1} and zero is None:
        base = quantity = f"difference in {base}"
    return Unit(name, quantity, base, str(factor), str(zero or 0), iris)


def dimension(quantity: str) -> str:
    """What quantities share that could be taken for each other, as power and apparent power."""
    kept = (root for root in quantity.split() if not root.startswith(("#", "radian^")))
    return " ".join(kept) or quantity


def money(code: str) -> Scale:
    return Scale(Fraction(1), {f"?{code}": 1, CURRENCY: 1})


def _written(roots: dict[str, int]) -> str:
    return " ".join(f"{root}^{power}" for root, power in sorted(roots.items())) or "1"
