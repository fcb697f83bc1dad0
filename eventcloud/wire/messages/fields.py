"""The names and numbers that a request may hold."""

import re
from collections.abc import Callable
from fnmatch import translate
from functools import lru_cache
from typing import Annotated, TypeAlias

from msgspec import Meta

from eventcloud.errors import InputError

UNNAMED = "~"
"""Starts the names that proxies make up for sources and subscriptions."""
EXPIRY = f"{UNNAMED}expiry-"
"""Starts the names of the sources through which expiry deletes."""
LEASE_END = f"{EXPIRY}lease-"
"""Starts the names of those that remove leased triples."""

TRANSACTION = f"{UNNAMED}transaction-"
"""Starts the names of the sources that serve one transaction each."""
RETRIED = "#retried"
"""Ends the name under which a source's dead letters are published again, beside its publisher."""
_MAX_NAME_LENGTH = 256

GREATEST_NUMBER = 2**62
WholeNumber: TypeAlias = Annotated[int, Meta(ge=0, le=GREATEST_NUMBER)]
"""Checked on arrival: a number that SQLite cannot hold must never reach a log."""


def check_name(name: str, kind: str) -> str:
    """Refuses a name that a user may not give to a source or a subscription."""
    name = str(name)
    if not 0 < len(name) <= _MAX_NAME_LENGTH or not name.isprintable() or name[0] == UNNAMED:
        raise InputError(
            f"{name[:40]!r} cannot name a {kind}: use 1 to {_MAX_NAME_LENGTH} printable "
            f"characters that do not start with {UNNAMED!r}"
        )
    return name


def fits_source(pattern: str, source: str) -> bool:
    """In a pattern, `*` stands for any text. A source's retried events count as its own."""
    return bool(_compiled(pattern)(source.removesuffix(RETRIED)) or source == pattern)


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Callable[[str], object]:
    return re.compile(translate(re.sub(r"[?[]", r"[\g<0>]", pattern))).match
