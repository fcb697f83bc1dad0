import pytest

from eventcloud.peers.control.audits import eviction
from eventcloud.proxies.signing.verifier import Verifier
from eventcloud.simulations.cheats.cheat import KINDS, Cheat
from eventcloud.simulations.cheats.trial import run_trial
from eventcloud.simulations.studies.cheats import study_cheats

PEERS, EVERY_S = 5, 2.0
OFFENCES = {
    "discards data": "data",
    "drops requests": "forwarding",
    "invents results": "answers",
    "drops events": "notifications",
    "accuses falsely": "slander",
    "omits results": "answers",
    "skips notifications": "notifications",
}


def trial_of(kind):
    return run_trial(list(KINDS).index(kind) or len(KINDS), PEERS, EVERY_S)


def failed_checks(outcome):
    return [
        text for text, held in study_cheats([outcome], PEERS, EVERY_S).checks.items() if not held
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_cheat_is_evicted_for_what_it_did(kind):
    outcome = trial_of(kind)
    assert not failed_checks(outcome)
    assert [(each.kind, each.offences) for each in outcome.cheats] == [(kind, [OFFENCES[kind]] * 2)]
    assert bool(outcome.forgeries_refused) == (kind == "invents results")


def test_the_study_notices_an_eviction_on_one_accusers_word(monkeypatch):
    accuse = Cheat.accuse

    async def accuse_and_bar_nobody(cheat):
        # With the bug, the cheat would cut itself off from its victims before they heard it.
        cheat._peer.evictions.hear_finding = lambda _: None
        await accuse(cheat)

    monkeypatch.setattr(Cheat, "accuse", accuse_and_bar_nobody)
    monkeypatch.setitem(KINDS, "accuses falsely", accuse_and_bar_nobody)
    monkeypatch.setattr(eviction, "are_enough_accusers", lambda _, accusers, __: bool(accusers))
    monkeypatch.setattr("eventcloud.simulations.cheats.trial.deadline_s", lambda _: 6)
    assert any("no honest peer" in text for text in failed_checks(trial_of("accuses falsely")))


def test_the_study_notices_a_subscriber_that_does_not_verify(monkeypatch):
    monkeypatch.setattr(Verifier, "verified", lambda self, note: note)
    assert any("forged" in text for text in failed_checks(trial_of("invents results")))


def test_the_command_reports_and_draws(offline, tmp_path):
    chart = tmp_path / "cheats.svg"
    options = "--peers", "4", "--every", "1", "--seed", "4", "--plot", str(chart), "--json"
    found = offline.json("simulate", "cheats", *options)
    assert (found["passed"], found["evicted"], found["honest_barred"]) == (True, 1, 0)
    assert "accuses falsely" in chart.read_text()
