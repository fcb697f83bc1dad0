"""What the commands that go by pattern share: those on quads, on spaces and on mirrors."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import click

from eventcloud.cli.options import Parsed, term
from eventcloud.cli.output import say, write
from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad, Triple
from eventcloud.rdf.writing import nquads
from eventcloud.times import parse_time

_Command = Callable[..., Any]


def pattern_options(command: _Command) -> _Command:
    """Adds -s, -p and -o, and passes them on as `pattern`, with any parameter named `graph`."""

    @click.option("-s", "--subject", type=term("subject"))
    @click.option("-p", "--predicate", type=term("predicate"))
    @click.option("-o", "--object", type=term("object"))
    @wraps(command)
    def with_pattern(
        subject: Any, predicate: Any, object: Any, graph: Any = None, **others: Any
    ) -> Any:
        return command(pattern=(subject, predicate, object, graph), **others)

    return with_pattern


def past_options(what: str) -> Callable[[_Command], _Command]:
    """Adds the parameters version and at."""
    version = click.option("--version", type=int, help=f"Read {what} at this version.")
    at = click.option(
        "--at", type=Parsed("time", parse_time), help=f"Read {what} as it was at this time."
    )
    return lambda command: version(at(command))


def write_ntriples(triples: Iterable[Triple | Quad]) -> None:
    write(nquads([(each[0], each[1], each[2], DEFAULT_GRAPH) for each in triples]))


def write_match(triple: Triple | None) -> int:
    """Prints a triple, or says that there is none. Returns the exit status."""
    if triple is None:
        say("no triple matches")
        return 1
    write_ntriples([triple])
    return 0
