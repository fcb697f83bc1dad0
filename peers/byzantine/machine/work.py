"""Work that may have to wait for other zones. It is a generator, which yields what it needs.

So one definition serves both ways to run it: at once, where the cloud has a single zone, and beside
the state machine, by `zones.reading`.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from eventcloud.errors import Error
from eventcloud.peers.byzantine.machine.messages import ZoneMessage
from eventcloud.peers.byzantine.machine.state import ChainState
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.codec import Reply, Request

_Result = TypeVar("_Result")


class Ask(NamedTuple):
    """Reads some zones, each once it has stored all up to that time. Gives the replies by zone."""

    time: int
    requests: dict[int, Request[Any]]
    is_further_page: bool = False


class AskAll(NamedTuple):
    """Gives a list of what each gives. One that fails has its error there."""

    asks: list[Ask]


class Send(NamedTuple):
    """Only a task may."""

    zone: int
    message: ZoneMessage


class Until(NamedTuple):
    """Gives the state, once it holds of that. Only a client's answer may wait so."""

    holds: Callable[[ChainState], object]


class ReadHere(NamedTuple):
    """Gives what that finds in this replica's tables as they are now."""

    read: Callable[[Tables], object]


Need: TypeAlias = Ask | AskAll | Send | Until | ReadHere
Work: TypeAlias = Generator[Need, Any, _Result]


class Done(NamedTuple):
    result: Any


def resumed(work: Work[Any], answer: object) -> Need | Done:
    """Its next need. An answer that is an error is raised in it."""
    try:
        return work.throw(answer) if isinstance(answer, Error) else work.send(answer)
    except StopIteration as stop:
        return Done(stop.value)


def together(works: list[Work[_Result]]) -> Work[list[_Result]]:
    """Runs works that only `Ask` side by side, so that they share their round trips.

    Those that read more than a page take turns, or each would hold that much memory at once.
    """
    results: list[Any] = [None] * len(works)
    answers: dict[int, object] = dict.fromkeys(range(len(works)))
    asks: dict[int, Ask] = {}
    while True:
        for place, answer in answers.items():
            if isinstance(need := resumed(works[place], answer), Done):
                results[place] = need.result
            else:
                assert isinstance(need, Ask)
                asks[place] = need
        if not asks:
            return results
        due = [place for place, ask in asks.items() if not ask.is_further_page]
        due += sorted(asks.keys() - due)[:1]
        answers = dict(zip(due, (yield AskAll([asks.pop(place) for place in due])), strict=True))


def ask_one(time: int, zone: int, request: Request[Reply]) -> Work[Reply]:
    replies: dict[int, Reply] = yield Ask(time, {zone: request})
    return replies[zone]


def until_stable(time: int, reply: _Result) -> Work[_Result]:
    """Every zone's clock has then reached that time, so whatever begins later comes after it."""
    yield Until(lambda state: state.stable >= time)
    return reply


def until_tasks_done() -> Work[ChainState]:
    """Those that are queued by now."""
    queued = (yield Until(bool)).tasks_queued
    state: ChainState = yield Until(lambda s: s.tasks_done >= queued)
    return state


def until_done(time: int, reply: _Result) -> Work[_Result]:
    """Waits for the tasks so far too, and until the other zones have had all that was sent."""
    awaited = [each.awaited for each in (yield from until_tasks_done()).channels]
    yield Until(
        lambda s: all(c.acknowledged >= n for c, n in zip(s.channels, awaited, strict=True))
    )
    return (yield from until_stable(time, reply))
