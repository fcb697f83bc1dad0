"""What a request may say about a subscription, whether in its URL, in a form or in JSON.

An option is a field here and a keyword of `Listener.subscribe`. One that is unknown or given twice
is refused: a misspelt option must not quietly make another subscription than was meant.
"""

from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec import Struct, ValidationError, convert

from eventcloud.errors import InputError
from eventcloud.wire.requests import Mode

_Fields = TypeVar("_Fields", bound=Struct)
_OFFSET_DIGITS = 18


class Options(Struct, frozen=True):
    name: str | None = None
    query: str | None = None
    mode: Mode | None = None
    since: str | None = None
    replace: bool | None = None

    def keywords(self) -> dict[str, Any]:
        """Those that were given, for `Listener.subscribe`."""
        given = {name: getattr(self, name) for name in Options.__struct_fields__}
        return {name: value for name, value in given.items() if value is not None}


def parse_options(pairs: Iterable[tuple[str, object]], kind: type[_Fields]) -> _Fields:
    """Text is taken for the number or the boolean that it spells."""
    given: dict[str, object] = {}
    for name, value in pairs:
        if name not in kind.__struct_fields__:
            known = ", ".join(kind.__struct_fields__)
            raise InputError(f"there is no option {name[:40]!r}; there are {known}")
        if name in given:
            raise InputError(f"the option {name} is given twice")
        given[name] = value
    try:
        return convert(given, kind, strict=False)
    except ValidationError as error:
        cause, _, name = str(error).partition(" - at `$.")
        raise InputError(f"cannot use that {name.rstrip('`')}: {cause[:200]}") from None


def parse_offset(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= _OFFSET_DIGITS):
        raise InputError(f"{what} must be an offset, a whole number, not {text[:40]!r}")
    return int(text)
