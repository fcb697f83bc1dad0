"""The result that every study returns: headline figures, a table, its checks and a chart."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Canvas: TypeAlias = "Figure"
"""What a chart is drawn on. Matplotlib is imported only when a chart is asked for."""
Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Told the phase, how much of it is done, and how much there is."""


@dataclass(frozen=True)
class Study:
    """What a study found. The command line prints it, and fails unless every check held."""

    figures: dict[str, Any]
    """The headline ones, which stand at the top of the JSON."""
    rows: list[dict[str, Any]]
    checks: dict[str, bool]
    """What was to be shown, in words, and whether it held."""
    draw: Callable[[Canvas], None]
