"""Plays recorded events in the order of their own times, and at their own pace."""

import marshal
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from math import inf, isfinite

from eventcloud.errors import InputError, StorageError
from eventcloud.rdf.scratch import scratch_database
from eventcloud.rdf.terms import Quad, Term

_LONGEST_SLEEP_S = 3600.0


def time_s(event: list[Quad], time_property: Term) -> float:
    """An event's time, in seconds since 1970: the latest value of the property, as for windows.

    An event without one gets infinity, and so comes last.
    """
    from eventcloud.sparql.continuous.windows.projections import (
        seconds_of,  # it loads the query engine
    )

    values = (quad[2] for quad in event if quad[1] == time_property)
    times = map(seconds_of, values)
    return max((each for each in times if each is not None and isfinite(each)), default=inf)


def in_time_order(
    events: Iterable[list[Quad]], time_property: Term, name: str
) -> Iterator[list[Quad]]:
    """Sorts events by their times, in a temporary file. Those of one time keep their order."""
    with closing(scratch_database()) as database:
        try:
            database.executescript(
                "PRAGMA cache_size = -512;"  # KiB: every file of a merge has such a database
                "CREATE TABLE events (time REAL, quads BLOB); CREATE INDEX by_time ON events (time)"
            )
            rows = ((time_s(event, time_property), marshal.dumps(event)) for event in events)
            database.executemany("INSERT INTO events VALUES (?, ?)", rows)
            if database.execute("SELECT min(time) FROM events").fetchone()[0] == inf:
                raise InputError(
                    f"{name}: no event has a time as its {time_property}; "
                    "that is an xsd:dateTime, or a number of seconds since 1970"
                )
            for (quads,) in database.execute("SELECT quads FROM events ORDER BY time, rowid"):
                yield marshal.loads(quads)
        except sqlite3.OperationalError as error:
            raise StorageError(f"{name}: no temporary space to sort it: {error}") from None


class PlaybackClock:
    """Sleeps until each event is due, reckoning from the first so that delays do not add up."""

    def __init__(self, speed: float) -> None:
        self._speed = speed
        self._first: tuple[float, float] | None = None

    def wait_for(self, event_time_s: float) -> None:
        if event_time_s == inf:
            return
        first_time_s, started = self._first = self._first or (event_time_s, time.monotonic())
        due = started + (event_time_s - first_time_s) / self._speed
        while (left_s := due - time.monotonic()) > 0:
            time.sleep(min(left_s, _LONGEST_SLEEP_S))
