from eventcloud.simulations.studies.placement import study_placement


def study(peers, days, daily_mib=16):
    return study_placement(peers, days, daily_mib, 5, lambda *_: None)


def test_regularity_moves_a_third_at_most_and_is_as_available():
    found = study(24, 7)
    assert list(found.checks.values()) == [True, True]
    assert found.figures["trace"] == "generated"


def test_a_seed_gives_one_result_and_a_log_past_its_bound_costs_snapshots():
    light, heavy = study(8, 2), study(8, 2, daily_mib=512)
    assert light.rows == study(8, 2).rows
    assert heavy.rows[-1]["snapshots"] > light.rows[-1]["snapshots"]
