"""Tables as events, for programs."""

import os
import secrets
from collections.abc import Iterator

from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.rdf.tables.lifting import LiftedTable, Lifting, read_template
from eventcloud.rdf.tables.options import table_options
from eventcloud.rdf.tables.templates import Template
from eventcloud.rdf.writing import nquads


def lift(
    table: str | os.PathLike[str],
    template: str | os.PathLike[str],
    *,
    base: str | None = None,
    per_file: str | os.PathLike[str] | None = None,
    **options: object,
) -> Iterator[str]:
    """Checks a CSV or TSV file, and then gives each row's event as N-Quads, ready to publish.

    The template is text, or a `Path`. The options are those of `eventcloud publish --template`:
    separator, header, skip_lines, unit_rows, encoding, decimal, time_format, missing, encode_iris.
    """
    if isinstance(template, str):
        compiled = Template(template, "the template", base, DEFAULT_LIMITS)
    else:
        compiled = read_template(os.fspath(template), base, DEFAULT_LIMITS)
    constants = None if per_file is None else os.fspath(per_file)
    lifting = Lifting(compiled, table_options(options), constants)
    lifted = LiftedTable(os.fspath(table), lifting, DEFAULT_LIMITS)
    lifted.check()
    return map(nquads, lifted.events(secrets.token_hex(16), None))
