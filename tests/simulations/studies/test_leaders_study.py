"""A Byzantine cloud moves its leader to where the links are good."""

import pytest

from eventcloud.simulations.studies import leaders


def test_under_heavy_load_it_leaves_the_site_with_the_thin_uplink():
    fixed, fixed_ms = leaders._measure(1, "peer-2", True, 20_000)
    chosen, chosen_ms = leaders._measure(1, "peer-2", False, 20_000)
    assert fixed == "peer-2"
    assert chosen in ("peer-3", "peer-4")
    assert chosen_ms < fixed_ms / 2


@pytest.mark.long
def test_the_whole_study():
    assert all(leaders.study_leaders(1, lambda *_: None).checks.values())
