"""A record of what the tasks on a zone's leader keep failing at.

A task retries until it succeeds, which is right while a zone is out of reach. Any other error may
never go away by itself, so it is logged, and shown in the status until the task gets past it.
"""

import logging
from collections.abc import Hashable

from eventcloud.errors import Error, UnavailableError
from eventcloud.wire.messages.cloud import RedirectError, ZoneId

log = logging.getLogger(__name__)

_TRANSIENT = UnavailableError, RedirectError
_TRIES_BEFORE_REPORT = 2
_FIRST_PAUSE_S = 0.2
_LONGEST_PAUSE_S = 5.0


class Failures:
    """The current failure of each task of one leadership. A task is known by its function."""

    def __init__(self, zone: ZoneId) -> None:
        self._zone = zone
        self._current: dict[Hashable, tuple[str, int]] = {}
        """Each failing task's latest error, and how often it has failed in a row."""

    def record(self, task: Hashable, error: Exception) -> float:
        """Records that the task has failed. Returns how long to wait before the next try."""
        if isinstance(error, _TRANSIENT):
            log.debug("zone %s will try again: %r", self._zone, error)
            return _FIRST_PAUSE_S
        is_bug = not isinstance(error, Error)
        text = f"{_name_of(task)}: {repr(error) if is_bug else error}"
        tries = self._current.get(task, ("", 0))[1] + 1
        self._current[task] = text, tries
        if is_bug and tries == 1:
            log.error("zone %s failed in %s", self._zone, text, exc_info=error)
        elif not is_bug and tries == _TRIES_BEFORE_REPORT:
            log.warning("zone %s keeps failing in %s", self._zone, text)
        return min(_FIRST_PAUSE_S * tries**2, _LONGEST_PAUSE_S)

    def clear(self, task: Hashable) -> None:
        self._current.pop(task, None)

    def lasting(self) -> list[str]:
        """Describes the failures that have come more than once."""
        return sorted({text for text, n in self._current.values() if n >= _TRIES_BEFORE_REPORT})


def _name_of(task: object) -> str:
    function = getattr(task, "func", task)  # that of a partial
    return str(getattr(function, "__qualname__", function)).partition(".<locals>")[0]
