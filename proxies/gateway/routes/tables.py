"""CSV or TSV in the body of POST /events, with its template and options as parameters."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

from eventcloud.limits import Limits
from eventcloud.proxies.gateway.http.bodies import Parameters, single
from eventcloud.rdf.decoding import chunks_of
from eventcloud.rdf.tables.lifting import LiftedTable, Lifting
from eventcloud.rdf.tables.options import TableOptions, table_options
from eventcloud.rdf.tables.templates import Template
from eventcloud.rdf.terms import Quad, Term

PARAMETERS = "template", *TableOptions.__struct_fields__


def given_in(parameters: Parameters) -> dict[str, Any]:
    """The template and the table options among the parameters. Only `missing` may be repeated."""
    given = {name: single(parameters, name) for name in PARAMETERS if name != "missing"}
    return {n: v for n, v in (given | {"missing": parameters.getlist("missing")}).items() if v}


def quads_in(
    body: bytes,
    given: dict[str, Any],
    base: str | None,
    graph: Term | None,
    blank_scope: str,
    limits: Limits,
) -> Iterator[Quad]:
    """The quads that the template makes of the table's rows."""
    template = Template(given["template"], "the template", base, limits)
    options = table_options({name: value for name, value in given.items() if name != "template"})
    table = LiftedTable("body", Lifting(template, options), limits, partial(chunks_of, body))
    return chain.from_iterable(table.events(blank_scope, graph))
