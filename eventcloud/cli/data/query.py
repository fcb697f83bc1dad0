"""The query and update commands."""

import sys
from collections.abc import Iterator

import click
from msgspec.structs import replace

from eventcloud.cli.inputs import base_option, read_sparql
from eventcloud.cli.output import counted, say, write, write_lines, write_pieces
from eventcloud.cli.running import Client, client_command, in_thread
from eventcloud.cli.tables import write_table
from eventcloud.errors import InputError
from eventcloud.proxies.store import Store
from eventcloud.rdf.prefixes import show_term
from eventcloud.sparql.steps import Row
from eventcloud.waiting import pulled

_SOLUTION_FORMATS = "table", "json", "csv", "tsv", "xml", "arrow"
_TRIPLE_FORMATS = "turtle", "ntriples"


@click.command()
@click.argument("query")
@click.option(
    "--format",
    type=click.Choice([*_SOLUTION_FORMATS, *_TRIPLE_FORMATS], case_sensitive=False),
    help="For triples, json is JSON-LD and xml is RDF/XML.  [default: table; turtle for triples]",
)
@click.option(
    "--exact",
    is_flag=True,
    help="In csv and tsv, do not mark text that a spreadsheet would run, such as =1+1.",
)
@click.option(
    "--strict-default-graph",
    is_flag=True,
    help="Outside GRAPH, see only the default graph, not the union of all graphs.",
)
@click.option("--explain", is_flag=True, help="Show the plan, the zones asked and the rows moved.")
@base_option
@client_command
async def query(
    client: Client,
    query: str,
    format: str | None,
    exact: bool,
    strict_default_graph: bool,
    explain: bool,
    base: str | None,
) -> None:
    """Run a SPARQL query, given as text, as @FILE, or on stdin as -.

    Common prefixes, such as rdf, xsd and sosa, need no declaration.

    \b
    Examples:
      eventcloud query 'SELECT * { ?o sosa:hasSimpleResult ?v } LIMIT 5'
      eventcloud query @daily.rq --format csv > daily.csv
    """
    text = read_sparql(query, "query")
    text = replace(text, base=base, strict_default_graph=strict_default_graph)
    async with client.session() as session:
        store = Store(session, federates=True)
        if explain:
            write_lines(await store.explain(text))
        elif format == "arrow":
            if sys.stdout.isatty():
                raise click.UsageError("Arrow is binary, so send it to a file or a pipe.")
            await in_thread(sys.stdout.buffer.write, await store.query_as_arrow(text))
        else:
            results = await store.query(text)
            form, rows = results.form.upper(), pulled(results.pages())
            await in_thread(_write_rows, form, results.variables, rows, format, exact)


def _write_rows(
    form: str, variables: tuple[str, ...], rows: Iterator[Row], format: str | None, exact: bool
) -> None:
    from eventcloud.sparql.results import write_results

    gives_triples = form in ("CONSTRUCT", "DESCRIBE")
    format = format or ("turtle" if gives_triples else "table")
    if gives_triples and format in ("table", "csv", "tsv"):
        form, variables = "SELECT", ("subject", "predicate", "object")
    elif not gives_triples and format in _TRIPLE_FORMATS:
        raise InputError(f"{form} gives no triples; use --format {', '.join(_SOLUTION_FORMATS)}")
    if format != "table":
        write_pieces(write_results(form, format, variables, rows, exact))
    elif form == "ASK":
        write("true\n" if list(rows) else "false\n")
    else:
        write_table(variables, ([show_term(term) for term in row] for row in rows))


@click.command()
@click.argument("update")
@base_option
@client_command
async def update(client: Client, update: str, base: str | None) -> None:
    """Run a SPARQL update, given as text, as @FILE, or on stdin as -.

    The whole request is one publication. Outside GRAPH, an update sees only the default graph.

    \b
    Examples:
      eventcloud update 'INSERT DATA { <urn:room:1> a bot:Space }'
      eventcloud update 'DELETE WHERE { GRAPH ?g { ?s rdfs:comment ?c } }'
    """
    text = replace(read_sparql(update, "update"), base=base)
    async with client.session() as session:
        added, removed = await Store(session, federates=True).update(text)
    say(f"added {counted(added, 'quad')}, removed {counted(removed, 'quad')}")
    if not added and not removed:
        say("An update sees only the default graph; to reach events, write GRAPH ?g { … }.")
