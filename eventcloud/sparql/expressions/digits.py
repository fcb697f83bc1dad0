"""The limit on the numbers that are computed with, which keeps all arithmetic quick.

A longer number can still be compared and sorted, since that takes only as long as reading it.
Computing with one stops the query. SPARQL's own error would make a filter false, and tell nobody.
"""

from decimal import Decimal

from eventcloud.sparql.errors import DataError

MAX_DIGITS = 1000


class LongDecimal(Decimal):
    """A number with more than `MAX_DIGITS` digits."""

    __slots__ = ()


class LongInteger(LongDecimal):
    """An integer with more than `MAX_DIGITS` digits."""

    __slots__ = ()


def too_long() -> DataError:
    return DataError(f"a number is past the limit of {MAX_DIGITS:,} digits for computing with")


def exact_decimal(digits: str) -> Decimal:
    if len(digits) > MAX_DIGITS:
        whole, _, fraction = digits.lstrip("+-").partition(".")
        whole, fraction = whole.lstrip("0") or "0", fraction.rstrip("0")
        digits = f"{'-' * (digits[0] == '-')}{whole}.{fraction}"
        if len(whole) + len(fraction) > MAX_DIGITS:
            return LongDecimal(digits)
    return Decimal(digits)


def exact_integer(digits: str) -> int | LongInteger:
    if len(digits) <= MAX_DIGITS:
        return int(digits)
    number = exact_decimal(digits)
    return LongInteger(number) if isinstance(number, LongDecimal) else int(number)


def whole_number(digits: str) -> int:
    if not isinstance(number := exact_integer(digits), int):
        raise too_long()
    return number
