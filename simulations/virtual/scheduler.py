"""A deterministic scheduler for trio: one seed gives one order of tasks, on a virtual clock.

This is the only module that reaches into trio's private parts. Before each round, trio sorts the
runnable tasks and has its random generator shuffle them; the scheduler stands in for that
generator. It also holds back the tasks of a paused process there. Time passes only when every task
waits, so nothing may use a thread.
"""

import gc
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from random import Random
from typing import TypeVar
from unittest.mock import patch

import trio
from trio._core import _run
from trio.lowlevel import Task
from trio.testing import MockClock

Result = TypeVar("Result")

current_process: ContextVar[str] = ContextVar("current_process", default="")
"""Tasks inherit it, so it names the process that any task belongs to."""

_MAX_ROUNDS_IN_AN_INSTANT = 100_000
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
"""At the usual pace, collecting among all the peers' objects takes a third of a large run."""


def current_host() -> str:
    """The name of the host whose process is running this task, if any is."""
    return current_process.get().partition("#")[0]


class Scheduler:
    """Runs one trio loop deterministically, and can freeze and thaw a process's tasks."""

    def __init__(self, random: Random) -> None:
        self.on_spin: Callable[[list[str]], None] = lambda _: None
        """Is told the running tasks when they keep time from passing."""
        self._random = random
        self._clock = MockClock(autojump_threshold=0)
        self._frozen: dict[str, list[Task]] = {}
        self._instant = 0.0
        self._rounds = 0
        self._thread = threading.get_ident()

    def run(self, main: Callable[[], Awaitable[Result]]) -> Result:
        usual = gc.get_threshold()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        try:
            with patch.multiple(_run, _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=self):
                return trio.run(main, clock=self._clock)
        finally:
            gc.set_threshold(*usual)

    def freeze(self, process: str) -> None:
        self._frozen.setdefault(process, [])

    def thaw(self, process: str) -> None:
        _run.GLOBAL_RUN_CONTEXT.runner.runq.extend(self._frozen.pop(process, ()))

    def shuffle(self, runnable: list[Task]) -> None:
        """Called by trio, in place of `Random.shuffle`, with the tasks of the next round."""
        if threading.get_ident() != self._thread:  # trio shares this hook among all its runs
            return
        if self._frozen:
            runnable[:] = [task for task in runnable if not self._withhold(task)]
        if len(runnable) > 1:
            self._random.shuffle(runnable)
        now = self._clock.current_time()
        self._rounds = self._rounds + 1 if now == self._instant else 0
        self._instant = now
        if self._rounds == _MAX_ROUNDS_IN_AN_INSTANT:
            self.on_spin([task.name for task in runnable])

    def _withhold(self, task: Task) -> bool:
        withheld = self._frozen.get(task.context.get(current_process, ""))
        if withheld is not None:
            withheld.append(task)
        return withheld is not None
