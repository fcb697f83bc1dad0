"""The study of balance, at a small size."""

import pytest

from eventcloud.errors import InputError
from eventcloud.simulations.studies import balance


def run(peers, data=None, seed=1):
    return balance.study_balance(peers, data, seed, lambda *_: None)


def test_rebalancing_beats_midpoint_splits_and_ends(monkeypatch):
    monkeypatch.setattr(balance, "_EVENTS_PER_PEER", 0)
    monkeypatch.setattr(balance, "_FEWEST_EVENTS", 1500)
    study = run(6)
    assert study.checks == {"moves come to an end": True}
    assert study.figures["max_share"] < study.figures["naive_max_share"] / 2
    assert study.figures["left_out"] == ["smart home"]
    assert run(6).rows == study.rows


def test_a_folder_without_the_data_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no readings"):
        run(6, tmp_path)
