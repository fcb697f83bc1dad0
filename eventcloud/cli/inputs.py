"""Reads what commands are given: RDF from files or stdin, and SPARQL as text, @FILE or -."""

import os
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from eventcloud.cli.options import Parsed, term, utf8
from eventcloud.errors import InputError
from eventcloud.lifting.options import FORMATS
from eventcloud.limits import MIB
from eventcloud.proxies.publishing.files.reader import STDIN, FileReader, stdin
from eventcloud.rdf import decoding
from eventcloud.rdf.faults import faults_in
from eventcloud.rdf.formats import format_named
from eventcloud.wire.messages.reading import SparqlText

_LONGEST_SPARQL = 16 * MIB  # no cloud's query_bytes can be set higher
_SPARQL_SUFFIXES = ".rq", ".ru", ".sparql"


def _format(name: str) -> str:
    if name not in FORMATS:
        format_named(name)
    return name


def _context(text: str, may_declare: bool) -> tuple[str, Path] | str:
    if may_declare and ("=" not in text or os.path.isfile(text) or text.startswith("{")):
        return text
    url, _, file = text.rpartition("=")
    if not url or not file:
        raise InputError(f"{text!r} is not URL=FILE")
    return url, Path(file)


base_option = click.option("--base", type=Parsed("iri"), help="What relative IRIs resolve against.")
split_on_option = click.option(
    "--split-on",
    type=term("subject", "class"),
    help="Make an event of each instance of CLASS, with the nodes that belong to it.",
)
event_graph_option = click.option(
    "--graph",
    type=term("graph", "iri"),
    help="The graph of the triples' event.  [default: a fresh urn:uuid]",
)
files_argument = click.argument(
    "files",
    nargs=-1,
    required=True,
    metavar="FILE...",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)


def reading_options(command: Callable[..., Any], may_declare: bool = False) -> Callable[..., Any]:
    """Adds --format, --base, --context and --encode-iris, and passes them on as `file_reader`."""
    declaring = "Your units, time zone and terms, as a file. Or URL=FILE: a"

    @click.option(
        "--format",
        type=Parsed("format", _format),
        help="turtle, trig, ntriples, nquads, jsonld or rdfxml; for a template, json, csv or tsv.  "
        "[default: by extension, else by content]",
    )
    @base_option
    @click.option(
        "--context",
        type=Parsed(
            "context" if may_declare else "url=file", partial(_context, may_declare=may_declare)
        ),
        multiple=True,
        help=f"{declaring if may_declare else 'A'} local copy of a remote JSON-LD context. "
        "Repeatable.",
    )
    @click.option(
        "--encode-iris",
        is_flag=True,
        help="Percent-encode what makes an IRI invalid, such as a space or a lone %.",
    )
    @wraps(command)
    def with_reading(
        format: str | None, base: str | None, context: Any, encode_iris: bool, **arguments: Any
    ) -> Any:
        declared = [each for each in context if isinstance(each, str)]
        if len(declared) > 1:
            raise click.UsageError("Only one --context can declare units.")
        copies = dict(each for each in context if not isinstance(each, str))
        file_reader = FileReader(format, base, copies, next(iter(declared), None), encode_iris)
        return command(file_reader=file_reader, **arguments)

    return with_reading


def read_sparql(argument: str, kind: str) -> SparqlText:
    """Reads SPARQL given as text, as @FILE or as -. Errors call plain text by its `kind`."""
    if argument == STDIN or argument.startswith("@"):
        name = argument.removeprefix("@")
        return SparqlText(_read_text(name), "stdin" if name == STDIN else name)
    if argument.lower().endswith(_SPARQL_SUFFIXES) and "{" not in argument:
        raise InputError(f"to read the {kind} from a file, write @{argument}")
    try:
        return SparqlText(utf8(argument).removeprefix("\ufeff"), kind)
    except InputError:
        raise InputError(f"the {kind} is not valid UTF-8") from None


def _read_text(file: str) -> str:
    name = "stdin" if file == STDIN else repr(file)
    with faults_in(f"cannot read {name}"), stdin() if file == STDIN else open(file, "rb") as stream:
        chunks = decoding.chunks_of_stream(stream)
        return decoding.whole_text(chunks, _LONGEST_SPARQL, "query_bytes")
