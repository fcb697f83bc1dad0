"""What a request may say about a subscription, whether in its URL, in a form or in JSON.

An option is a field here and a keyword of `Listener.subscribe`. One that is unknown or given twice
is refused: a misspelt option must not quietly make another subscription than was meant.
"""

from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec import Struct, ValidationError, convert, field

from eventcloud.errors import InputError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.contexts.declaration import parse
from eventcloud.proxies.subscribing.options import SubscriptionOptions, options_of
from eventcloud.wire.messages.subscribing import Mode

_Fields = TypeVar("_Fields", bound=Struct)


class Options(Struct, frozen=True):
    name: str | None = None
    query: str | None = None
    mode: Mode | None = None
    since: str | None = None
    replace: bool | None = None
    window: str | None = None
    step: str | None = None
    within: str | float | None = None
    key: str | None = None
    silent: str | float | None = None
    for_: str | float | None = field(default=None, name="for")
    time_property: str | None = None
    lateness: str | float | None = None
    source_idle: str | float | None = None
    vocabulary: bool | None = None
    context: str | dict[str, Any] | None = None
    publish_as: str | None = None
    group: bool | None = None

    async def keywords(self, session: Session) -> dict[str, Any]:
        """Those that were given, for `Listener.subscribe`."""
        fields = {name: getattr(self, name) for name in Options.__struct_fields__}
        given: Any = {n: fields.pop(n) for n in SubscriptionOptions.__annotations__ if n in fields}
        if isinstance(self.context, str):  # as plain data, so that it is never a file's name
            given["context"] = parse(self.context)
        plain = {name: value for name, value in fields.items() if value is not None}
        return plain | {"options": await options_of(session, given)}


def parse_options(pairs: Iterable[tuple[str, object]], kind: type[_Fields]) -> _Fields:
    """Text is taken for the number or the boolean that it spells."""
    given: dict[str, object] = {}
    for name, value in pairs:
        name = name.replace("-", "_")  # as the command spells it
        if name not in kind.__struct_encode_fields__:
            known = ", ".join(kind.__struct_encode_fields__)
            raise InputError(f"there is no option {name[:40]!r}; there are {known}")
        if name in given:
            raise InputError(f"the option {name} is given twice")
        given[name] = value
    try:
        return convert(given, kind, strict=False)
    except ValidationError as error:
        cause, _, name = str(error).partition(" - at `$.")
        raise InputError(f"cannot use that {name.rstrip('`')}: {cause[:200]}") from None
