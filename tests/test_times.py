"""The one rule by which a number is a count since 1970."""

from math import inf, nan

import pytest

from eventcloud.times import EPOCH_UNITS, epoch_unit, event_seconds


@pytest.mark.parametrize("unit", EPOCH_UNITS.values())
@pytest.mark.parametrize("seconds", [631_152_000, 1_710_495_000, 4_102_444_799])
def test_a_count_in_any_unit_is_the_same_time(seconds, unit):
    assert epoch_unit(seconds * unit) == unit
    assert event_seconds(seconds * unit) == seconds


@pytest.mark.parametrize(
    "number", [202403150930, 240315093000, 20240315093000, 20240315093000123, inf, nan]
)
def test_a_date_run_together_is_no_count(number):
    assert epoch_unit(number) is None
    assert event_seconds(number) is None


@pytest.mark.parametrize("seconds", [-5, 0, 12.5, 86_400, 5_000_000_000])
def test_an_events_time_may_be_seconds_in_any_year(seconds):
    assert epoch_unit(seconds) is None
    assert event_seconds(seconds) == seconds
