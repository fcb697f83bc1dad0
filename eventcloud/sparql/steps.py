"""The steps by which an evaluation asks its caller, the *driver*, for data.

The engine does no I/O. An evaluation is a generator that yields the steps below; its driver does
each one and sends the answer back in. The driver owns the clock: it stops an evaluation that has
run too long by closing the generator.
"""

from collections.abc import Callable, Generator
from typing import Any, Literal, TypeAlias, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from eventcloud.rdf.terms import Pattern, Quad, Term

Row: TypeAlias = tuple[Term | None, ...]
"""One solution: a term for each projected variable, or None where it is unbound."""

View: TypeAlias = Literal["now", "before", "after", "past"]
"""The data as it stands, or an event's graph just before or after the publication being matched.

"past" is all that the graph has held before it. Each quad then has, in place of its graph, the
versions that added it and, negated, those that removed it, such as "3 -5 8".
"""


class Scan(Struct, frozen=True):
    """Asks for the quads that match any of `patterns`, a `Page` at a time, in no set order.

    The patterns are distinct and all bind the same positions. `condition`, `object_range` and
    `limit` only save work: a source may ignore them, so the engine checks again.
    """

    patterns: list[Pattern]
    view: View = "now"
    condition: Any = None
    """Plain CBOR data for `pushdown.compile_condition`; quads that fail it are not needed."""
    object_range: tuple[float, float] | None = None
    """Only objects whose `magnitude` lies in this closed range are needed."""
    limit: int | None = None
    """About how many quads are wanted in this page."""
    cursor: Any = None
    """The previous page's cursor, with the rest of the scan unchanged."""

    def after(self, page: "Page") -> "Scan | None":
        """The scan for the next page, or None if this was the last."""
        return None if page.cursor is None else replace(self, cursor=page.cursor)


class Page(Struct, frozen=True):
    """The answer to a `Scan`: some of the quads, and where to go on."""

    quads: list[Quad]
    cursor: Any = None
    """None on the last page. A page before the last may be empty."""


class Count(Struct, frozen=True):
    """Asks how many quads match each pattern now, as a `list[int]`.

    With a `cap`, counting may stop early: a number below the cap is exact, any other is a lower
    bound. `object_ranges`, if given, has an entry for each pattern that narrows it as in `Scan`.
    """

    patterns: list[Pattern]
    cap: int | None = None
    object_ranges: list[tuple[float, float] | None] | None = None


class GraphNames(Struct, frozen=True):
    """Asks for the names of all named graphs that hold a quad, as a `list[Term]`."""


class Fetch(Struct, frozen=True):
    """Asks for an HTTP request on behalf of LOAD or SERVICE; answered with a `Fetched`.

    The driver throws a `QueryError` into the evaluation if the host is not allowed or fails.
    """

    url: str
    accept: str
    query: str | None = None
    """A SPARQL query to send by the SPARQL 1.1 Protocol; None for a plain GET."""


class Fetched(Struct, frozen=True):
    """The answer to a `Fetch`."""

    media_type: str
    body: bytes


class Blocking(Struct, frozen=True):
    """Asks for a function to be run where it holds up nobody; answered with its result."""

    work: Callable[[], Any]


class Emit(Struct, frozen=True):
    """Hands some of a query's result to the driver; answered with None."""

    rows: list[Row]


class Pause(Struct, frozen=True):
    """Yielded every few milliseconds of work, so that others may run; answered with None."""


Step: TypeAlias = Scan | Count | GraphNames | Fetch | Blocking | Emit | Pause

_Result = TypeVar("_Result")
Evaluation: TypeAlias = Generator[Step, Any, _Result]


def intercepting_scans(
    evaluation: Evaluation[_Result], answer_scan: Callable[[Scan], Evaluation[Page]]
) -> Evaluation[_Result]:
    """The evaluation, with `answer_scan` standing between its scans and the driver."""
    answer = None
    while True:
        try:
            step = evaluation.send(answer)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        answer = (yield from answer_scan(step)) if isinstance(step, Scan) else (yield step)
