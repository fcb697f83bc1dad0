"""The right answers about the Open Smart Home data, computed without eventcloud's engine."""

from collections import defaultdict
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from statistics import mean

from eventcloud.errors import InputError

Series = dict[str, list[tuple[int, Fraction]]]
"""By the name of the file: seconds since 1970, and the value."""
Answer = tuple[object, ...]

_HOUR_S = 3600


def read(folder: Path) -> Series:
    """The readings of every CSV file in the data's folder `Measurements`, in order of time."""
    try:
        series = {
            file.stem: sorted(
                (int(time), Fraction(value))
                for time, value in map(str.split, file.read_text().splitlines())
            )
            for file in sorted(folder.glob("Measurements/*.csv"))
        }
    except (OSError, ValueError, ZeroDivisionError) as error:
        raise InputError(f"{folder} does not hold the Open Smart Home data: {error}") from None
    if not any(series.values()):
        raise InputError(f"{folder} holds no readings in Measurements/*.csv")
    return series


def rounded(value: Fraction) -> Fraction:
    """A mean has no last digit, so the two sides are compared to the ninth."""
    return round(value, 9)


def room_temperatures(series: Series) -> list[tuple[str, int, Fraction]]:
    """Each room, time and temperature."""
    return [
        (name.removesuffix("_Temperature"), time, value)
        for name, readings in series.items()
        if name.endswith("_Temperature")
        for time, value in readings
    ]


def hourly_means(series: Series, hours: int = 1) -> list[Answer]:
    """Each room and hour, with the mean temperature of so many hours from then."""
    windows = defaultdict(list)
    for room, time, value in room_temperatures(series):
        for earlier in range(hours):
            windows[room, time - time % _HOUR_S - earlier * _HOUR_S].append(value)
    return [(*window, rounded(mean(values))) for window, values in windows.items()]


def pairs(series: Series) -> list[Answer]:
    """The times at which the bathroom was humid and was warm, within ten minutes."""
    humid = [time for time, value in series.get("Bathroom_Humidity", []) if value > 70]
    warm = [time for time, value in series.get("Bathroom_Temperature", []) if value > 22]
    return [(one, other) for one in humid for other in warm if abs(one - other) <= 600]


def gaps(series: Series) -> list[Answer]:
    """Where a sensor was silent for over six hours. One that stops early also has a gap."""
    times = {n: [time for time, _ in rows] for n, rows in series.items() if "Setpoint" not in n}
    end = max((time for each in times.values() for time in each), default=0)
    return [
        (name, earlier)
        for name, each in times.items()
        for earlier, later in pairwise([*each, end])
        if later - earlier > 6 * _HOUR_S
    ]


def warm_readings(series: Series) -> list[Answer]:
    """The temperatures of 68 °F or more, in °F."""
    return [
        (name, time, fahrenheit)
        for name, readings in series.items()
        if name.endswith("Temperature")
        for time, celsius in readings
        if (fahrenheit := celsius * 9 / 5 + 32) >= 68
    ]
