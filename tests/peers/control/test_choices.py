import pytest

from eventcloud.control import Cut, Splitting
from eventcloud.errors import InputError
from eventcloud.geometry.boxes import default_cut
from eventcloud.peers.control import components
from eventcloud.peers.control.choices import changed_choices, listing
from eventcloud.peers.control.components import components_for


def elasticity_after(*steps):
    text = ""
    for use, changes in steps:
        text = changed_choices(text, "elasticity", use, changes)
    (found,) = [each for each in listing(text) if each["role"] == "elasticity"]
    return found["use"], found["settings"].get("settle_s")


def test_settings_stay_for_as_long_as_their_component():
    usual, tuned = elasticity_after(), (None, {"settle_s": "77"})
    assert elasticity_after(tuned, ("on", {}), ("thresholds", {})) == ("thresholds", 77)
    assert elasticity_after(tuned, ("off", {})) == ("off", None)
    assert elasticity_after(tuned, ("default", {})) == usual
    assert elasticity_after(tuned, ("off", {}), ("default", {})) == usual
    assert elasticity_after(tuned, ("off", {}), ("default", {}), ("off", {}), ("on", {})) == usual


@pytest.mark.parametrize("back", ["on", "thresholds"])
def test_settings_stay_through_off_and_on(back):
    tuned, off = (None, {"settle_s": "77"}), ("off", {})
    assert elasticity_after(tuned, off, (back, {})) == ("thresholds", 77)
    assert elasticity_after(tuned, off, off, (back, {"high": "0.9"})) == ("thresholds", 77)


def test_on_brings_back_the_component_that_each_role_had():
    for role in components.roles():
        for name in components_for(role):
            before = changed_choices("", role, name, {})
            after = changed_choices(changed_choices(before, role, "off", {}), role, "on", {})
            assert listing(after) == listing(before)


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
        changed_choices("", role, use, changes)


def test_the_default_decides_where_a_plugin_raises(caplog, monkeypatch):
    monkeypatch.setitem(components._COMPONENTS, "splitting", dict(components_for("splitting")))

    class Faulty(Splitting, frozen=True):
        name = "faulty"

        def cut(self, cuts, sample, share):
            raise KeyError("mistake")

    assert Faulty().cut((), [], 0.5) == default_cut(())
    assert Faulty().cut((), sample=[], share=0.5) == default_cut(())
    assert "splitting faulty failed" in caplog.text


def test_a_plugin_can_call_its_own_method_with_keywords(caplog, monkeypatch):
    monkeypatch.setitem(components._COMPONENTS, "splitting", dict(components_for("splitting")))

    class Insistent(Splitting, frozen=True):
        name = "insistent"

        def cut(self, cuts, sample, share, *, axis=None):
            return self.cut(cuts, sample, share, axis=2) if axis is None else Cut(axis, 7, True)

    assert Insistent().cut((), [], 0.5) == Cut(2, 7, True)
    assert not caplog.text
