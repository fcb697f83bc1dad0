"""JSON-LD's keywords, and the checks of shape that contexts and data share."""

import json
import re
from typing import Any

from eventcloud.rdf.faults import Fault, excerpt

DATA_KEYWORDS = {
    *("@context", "@id", "@type", "@value", "@language", "@direction", "@graph", "@included"),
    *("@index", "@list", "@set", "@nest", "@reverse"),
}
CONTEXT_KEYWORDS = {
    *("@base", "@direction", "@import", "@language", "@propagate", "@protected", "@version"),
    "@vocab",
}
KEYWORDS = DATA_KEYWORDS | CONTEXT_KEYWORDS | {"@container", "@json", "@none", "@prefix"}
LIKE_A_KEYWORD = re.compile(r"@[A-Za-z]+")


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def shown(value: Any) -> str:
    """A JSON value, shortened for an error message."""
    return excerpt(json.dumps(value, ensure_ascii=False, default=float))


def invalid(what: str, value: Any, wanted: str) -> Fault:
    return Fault(f"{what} must be {wanted}, not {shown(value)}")


def text(what: str, value: Any) -> str:
    """The value, which must be a string. `what` names it in the error."""
    if not isinstance(value, str):
        raise invalid(what, value, "a string")
    return value


def text_or_null(what: str, value: Any) -> str:
    """Null, which switches a setting off, is given as the empty string."""
    return "" if value is None else text(what, value)


def flag(what: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise invalid(what, value, "true or false")
    return value


def direction(value: Any) -> str:
    if value not in (None, "ltr", "rtl"):
        raise invalid("@direction", value, '"ltr", "rtl" or null')
    return value or ""
