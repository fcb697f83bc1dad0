"""Tells a write that corrects an event from one that is its graph's next event.

A device may keep one graph and overwrite it with each reading, and a person may mend or delete a
reading. Both remove triples. The device states a new time with a new value, or at least a later
time; whatever else removes triples is a correction.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

from msgspec.structs import replace

from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import Term, Triple
from eventcloud.sparql.steps import Evaluation, Page, Scan, View, intercepting_scans

_Result = TypeVar("_Result")
_OTHER_VIEW: dict[View, View] = {"before": "after", "after": "before"}

TimeOf: TypeAlias = Callable[[Change], Evaluation[int | None]]
"""Gives the time that a change states, or if it is an extension and states none, its graph's."""


class Correction(NamedTuple):
    """What is no longer true of the event at `time_ms`, and what is true at `new_time_ms`."""

    time_ms: int | None
    removed: list[Triple]
    new_time_ms: int | None
    change: Change
    """If the event was dated back, this adds all of it, as a new event would."""


def correction_of(change: Change, time_of: TimeOf) -> Evaluation[Correction | None]:
    if not change.removed or change.version == 1 or change.replaces:
        return None

    def stated_in(triples: list[Triple]) -> Evaluation[int | None]:
        return time_of(Change(change.graph, 1, triples, []))

    old_ms, new_ms = (yield from stated_in(change.removed)), (yield from stated_in(change.added))
    if old_ms is not None and new_ms is not None and old_ms != new_ms:
        if new_ms > old_ms or len(change.added) > 1:
            return None
        rest = [each for each in (yield from _read(change.graph)) if each not in change.added]
        if (yield from stated_in(rest)) is None:
            whole = Change(change.graph, 1, [*rest, *change.added], [])
            return Correction(old_ms, [*rest, *change.removed], new_ms, whole)
    time_ms = new_ms if old_ms is None else old_ms
    if time_ms is None:  # a graph may hold many readings, each with its time
        time_ms = yield from stated_in((yield from _read(change.graph, change.removed)))
    if time_ms is None:
        time_ms = yield from time_of(change)
    return Correction(time_ms, change.removed, time_ms, change)


def _read(graph: Term, about: list[Triple] | None = None) -> Evaluation[list[Triple]]:
    """What the graph now says of these triples' subjects; without them, all that it holds."""
    subjects = [None] if about is None else list({s: None for s, _, _ in about})
    page = yield Scan([(each, None, None, graph) for each in subjects], view="after")
    return [quad[:3] for quad in page.quads]


def backwards(evaluation: Evaluation[_Result]) -> Evaluation[_Result]:
    """The evaluation with "before" and "after" exchanged, so that it finds what a change lost."""

    def answer(scan: Scan) -> Evaluation[Page]:
        page: Page = yield replace(scan, view=_OTHER_VIEW.get(scan.view, scan.view))
        return page

    return intercepting_scans(evaluation, answer)
