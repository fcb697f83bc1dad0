"""The timing of a subscription that looks across events, which is called a *timed* one.

It is stored with the subscription. `sparql.continuous.windows` has an operator for each kind.
"""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from eventcloud.errors import InputError, LimitError

LONGEST_MS = 100 * 365 * 24 * 3600 * 1000
MIN_TIME_MS = -(1 << 60)
"""Before every time."""

HISTORY_AGE_MS = 3600 * 1000
"""An event that is older than this when it is published is part of a recording."""
LIVE_LAG_MS = 5000
"""An event is live if it is published this soon after its time."""

_AHEAD_MS = 60_000
_MOST_OPEN_WINDOWS = 100_000

_Span: TypeAlias = Annotated[int, Meta(ge=0, le=LONGEST_MS)]
_Size: TypeAlias = Annotated[int, Meta(ge=1, le=LONGEST_MS)]


class Timing(Struct, frozen=True, array_like=True):
    """How a timed subscription groups its events, and which time it takes them to have.

    "window" and "count" run the query over windows of time or of events. "within" joins events that
    are close in time. "silence" reports a key that stops sending, and "episode" one for which the
    query has held for a while. "latest" keeps each key's newest result, and has no size.
    """

    kind: Literal["window", "count", "within", "silence", "episode", "latest"]
    size: _Size
    """In events for "count", and otherwise in milliseconds. So is `step`."""
    step: _Size
    key: str = ""
    """The variable, with its "?", whose values fall silent, have episodes or have results."""
    time_property: str = ""
    """The predicate that gives an event its time. Without one, that is when it was published."""
    lateness_ms: _Span = 0
    idle_ms: _Span = 30_000
    """After how long a source that sends nothing no longer holds the others back."""
    lengths: tuple[tuple[str, _Size], ...] = ()
    """Where a window's GRAPH variables look back differently: each with its length, and "" with
    that of any other. `size` is the longest."""

    def __post_init__(self) -> None:
        if self.size > _MOST_OPEN_WINDOWS * self.step:
            raise LimitError(f"a window may be at most {_MOST_OPEN_WINDOWS:,} times its step")
        if bool(self.key) != (self.kind in ("silence", "episode", "latest")):
            raise InputError("`silent`, `for` and `latest` need a key, and nothing else takes one")

    @property
    def takes_corrections(self) -> bool:
        """Whether it follows a write that mends or deletes an event. Others ignore removals."""
        return self.kind == "latest" or bool(self.time_property and not self.key)

    def is_future(self, time_ms: int, now_ms: int) -> bool:
        """Whether an event's time is further ahead than clocks and lateness can explain."""
        return time_ms > now_ms + _AHEAD_MS + self.lateness_ms

    def why_dropped(self, time_ms: int | None, published_ms: int, earliest_ms: int) -> str | None:
        """The reason, as `Dropped` has them, if an event with that time cannot be used."""
        if time_ms is None:
            return "untimed"
        return (
            "future"
            if self.is_future(time_ms, published_ms)
            else "late"
            if time_ms < earliest_ms
            else None
        )

    def end_of_window_after(self, time_ms: int) -> int:
        """The first end of a window after this time. Windows start at the multiples of `step`."""
        return ((time_ms - self.size) // self.step + 1) * self.step + self.size

    def closed_by(self, time_ms: int) -> int:
        """Once time has come this far, an event from before the result is late."""
        return self.end_of_window_after(time_ms) - self.step if self.kind == "window" else time_ms
