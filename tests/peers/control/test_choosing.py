import pytest

import eventcloud.peers.peer  # noqa: F401 (defines the roles)
from eventcloud.errors import InputError
from eventcloud.peers.control.choosing import chosen_anew, listing


def elasticity_after(*steps):
    text = ""
    for use, changes in steps:
        text = chosen_anew(text, "elasticity", use, changes)
    (found,) = [each for each in listing(text) if each["role"] == "elasticity"]
    return found["use"], found["settings"].get("settle_s")


def test_settings_stay_for_as_long_as_their_component():
    usual, tuned = elasticity_after(), (None, {"settle_s": "77"})
    assert elasticity_after(tuned, ("on", {}), ("thresholds", {})) == ("thresholds", 77)
    assert elasticity_after(tuned, ("off", {})) == ("off", None)
    assert elasticity_after(tuned, ("off", {}), ("on", {})) == usual
    assert elasticity_after(tuned, ("default", {})) == usual


@pytest.mark.parametrize(
    ("role", "use", "changes", "cause"),
    [
        ("steering", None, {}, "no role 'steering'; there are .*placement"),
        ("placement", "random", {}, "no component 'random'; there are neighbours"),
        ("elasticity", None, {"high": "lots"}, "cannot set high"),
        ("elasticity", None, {"high": "nan"}, "cannot set high"),
        ("elasticity", None, {"settle_s": "-1"}, "cannot set settle_s"),
    ],
)
def test_a_senseless_choice_is_refused(role, use, changes, cause):
    with pytest.raises(InputError, match=cause):
        chosen_anew("", role, use, changes)
