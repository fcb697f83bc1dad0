"""Lifting: making an event of each row of a CSV or TSV table, by filling in an RDF template."""

import os
import secrets
from collections.abc import Iterator, Mapping

from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.rdf.tables.lifting import LiftedTable, Lifting, read_template
from eventcloud.rdf.tables.options import table_options
from eventcloud.rdf.tables.templates import Template
from eventcloud.rdf.writing import nquads


def lifting_of(
    template: str | os.PathLike[str],
    base: str | None,
    per_file: str | os.PathLike[str] | None,
    options: Mapping[str, object],
) -> Lifting:
    """Compiles a template, which is text or a `Path`, and checks the options for reading tables."""
    if isinstance(template, str):
        compiled = Template(template, "the template", base, DEFAULT_LIMITS)
    else:
        compiled = read_template(os.fspath(template), base, DEFAULT_LIMITS)
    return Lifting(
        compiled, table_options(options), None if per_file is None else os.fspath(per_file)
    )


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
    lifting = lifting_of(template, base, per_file, options)
    lifted = LiftedTable(os.fspath(table), lifting, DEFAULT_LIMITS)
    lifted.check()
    return map(nquads, lifted.events(secrets.token_hex(16), None))
