"""Reads the fields of a request about a subscription, whether in its URL, in a form or in JSON.

A field that is unknown or given twice is refused: a misspelt option must not quietly make another
subscription than was meant.
"""

from collections.abc import Collection, Iterable
from typing import Any, TypeVar

from msgspec import Struct, ValidationError, convert

from eventcloud.errors import InputError
from eventcloud.proxies.contexts.declaration import parse
from eventcloud.subscription_options import OPTIONS, from_text
from eventcloud.wording import field_and_cause

_Fields = TypeVar("_Fields", bound=Struct)

HTTP_OPTIONS = [name for name, option in OPTIONS.items() if option.over_http]


def read_fields(
    pairs: Iterable[tuple[str, object]], kind: type[_Fields], options: Collection[str] = ()
) -> tuple[_Fields, dict[str, Any]]:
    """The route's own fields as a `kind`, and those of these subscription options that were given.

    Text is taken for the number or the boolean that it spells.
    """
    known = {name.rstrip("_"): name for name in (*kind.__struct_fields__, *options)}
    fields: dict[str, object] = {}
    for name, value in pairs:
        name = name.replace("-", "_")  # as the command spells it
        if name not in known:
            raise InputError(f"there is no option {name[:40]!r}; there are {', '.join(known)}")
        if known[name] in fields:
            raise InputError(f"the option {name} is given twice")
        fields[known[name]] = value
    given = {name: _value(name, fields[name]) for name in options if fields.get(name) is not None}
    try:
        return convert(fields, kind, strict=False), given
    except ValidationError as error:
        name, cause = field_and_cause(error)
        raise InputError(f"cannot use that {name}: {cause[:200]}") from None


def _value(option: str, value: object) -> object:
    if not isinstance(value, str):
        return value
    # A context goes on as plain data, so that its text is never taken for a file's name.
    return parse(value) if option == "context" else from_text(option, value)
