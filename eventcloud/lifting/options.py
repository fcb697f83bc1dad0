"""The options for reading tables and JSON: the same for Python, the command line and HTTP."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct, ValidationError, convert

from eventcloud.errors import InputError
from eventcloud.lifting.cells import TIME_FORMATS
from eventcloud.wording import field_and_cause

FORMATS = dict.fromkeys(
    ["json", "jsonl", "ndjson", "application/json", "application/x-ndjson"], "json"
)
FORMATS |= dict.fromkeys(["csv", "tsv", "text/csv", "text/tab-separated-values"], "table")
"""By name, extension or media type."""

_WHOLE = re.compile(r"(-?[0-9]+)(?:\.0{1,2})?")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class LiftOptions(Struct, forbid_unknown_fields=True):
    """How to read a table or JSON. What is None is worked out from the input itself."""

    separator: str | None = None
    header: bool | None = None
    skip_lines: Annotated[int, Meta(ge=0, le=10**9)] | None = None
    unit_rows: Annotated[int, Meta(ge=0)] | None = None
    totals: Literal["skip", "keep"] | None = None
    encoding: str | None = None
    decimal: str | None = None
    time_format: str | None = None
    missing: tuple[str, ...] | str = ()
    encode_iris: bool = False
    each: str | None = None
    topic: str | None = None
    format: str | None = None

    def __post_init__(self) -> None:
        self.missing = (self.missing,) if isinstance(self.missing, str) else self.missing
        self.separator = _SEPARATOR_NAMES.get(self.separator or "", self.separator)
        if self.separator is not None and not re.fullmatch(r'[^"\r\n]', self.separator):
            raise InputError(f"the separator is one character, or tab, not {self.separator!r}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"the decimal mark is . or , and not {self.decimal!r}")
        if (format := self.time_format) and format not in TIME_FORMATS and "%" not in format:
            raise InputError(f"the time format is {', '.join(TIME_FORMATS)}, or like %d.%m.%Y")
        try:
            b"a".decode(self.encoding or "utf-8", "ignore")
        except (LookupError, ValueError):
            raise InputError(f"the encoding {self.encoding!r} is unknown") from None
        if self.format is not None and self.format not in FORMATS:
            raise InputError(f"a template reads json, jsonl, csv or tsv, and not {self.format!r}")
        if self.each is not None and (not self.each or self.is_for_tables):
            raise InputError("`each` is a path into JSON, such as readings, or . for the whole")

    @property
    def missing_words(self) -> frozenset[str]:
        """In lower case. -999 stands for -999.0 too, but not -999.000, which may be thousands."""
        words = {word.strip().lower() for word in self.missing}
        wholes = {found[1] for word in words if (found := _WHOLE.fullmatch(word))}
        endings = [mark + "0" * zeros for mark in ".," for zeros in (1, 2, 4, 5, 6)]
        return frozenset(words | wholes | {each + end for each in wholes for end in endings})

    @property
    def is_for_tables(self) -> bool:
        """Whether an option is given that only tables have."""
        layout = self.separator, self.header, self.skip_lines, self.unit_rows, self.totals
        return layout != (None,) * len(layout) or FORMATS.get(self.format or "") == "table"


LIFT_OPTIONS = LiftOptions.__struct_fields__


def lift_options(given: Mapping[str, object]) -> LiftOptions:
    """Checks options that come as a mapping. A number or a truth value may be given as text."""
    try:
        return convert(given, LiftOptions, strict=False)
    except ValidationError as error:
        option, cause = field_and_cause(error)
        raise InputError(f"{cause} for the option `{option}`" if option else cause) from None
