"""The options for reading a table: the same for Python, the command line and HTTP."""

import re
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct, ValidationError, convert

from eventcloud.errors import InputError
from eventcloud.rdf.tables.cells import TIME_FORMATS
from eventcloud.wording import field_and_cause

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class TableOptions(Struct, forbid_unknown_fields=True):
    """How to read a table. What is None is guessed from the table itself."""

    separator: str | None = None
    header: bool | None = None
    skip_lines: Annotated[int, Meta(ge=0, le=10**9)] | None = None
    unit_rows: Annotated[int, Meta(ge=0)] | None = None
    encoding: str | None = None
    decimal: str | None = None
    time_format: str | None = None
    missing: tuple[str, ...] | str = ()
    encode_iris: bool = False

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


def table_options(given: Mapping[str, object]) -> TableOptions:
    """Checks options that come as a mapping. A number or a truth value may be given as text."""
    try:
        return convert(given, TableOptions, strict=False)
    except ValidationError as error:
        option, cause = field_and_cause(error)
        raise InputError(f"{cause} for the option `{option}`" if option else cause) from None
