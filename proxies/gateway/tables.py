"""A table in the body of POST /events, with its template and options as parameters."""

from collections.abc import Iterator
from itertools import chain

from eventcloud.errors import InputError
from eventcloud.limits import Limits
from eventcloud.rdf.tables.cells import Spelling
from eventcloud.rdf.tables.lifting import LiftedTable, Lifting
from eventcloud.rdf.tables.rows import Layout
from eventcloud.rdf.tables.templates import Template
from eventcloud.rdf.terms import Quad, Term

PARAMETERS = "template", "separator", "header", "encoding", "decimal", "time_format"
_HEADERS = {None: None, "true": True, "false": False}


def quads_in(
    body: bytes,
    given: dict[str, str],
    base: str | None,
    graph: Term | None,
    blank_scope: str,
    limits: Limits,
) -> Iterator[Quad]:
    if given.get("header") not in _HEADERS:
        raise InputError("the parameter 'header' is true or false")
    lifting = Lifting(
        Template(given["template"], "the template", base, limits),
        Layout(given.get("separator"), _HEADERS[given.get("header")], given.get("encoding")),
        Spelling(given.get("decimal"), given.get("time_format")),
    )
    table = LiftedTable("body", lifting, limits, (body, None))
    return chain.from_iterable(table.events(blank_scope, graph))
