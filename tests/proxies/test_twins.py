"""Each blocking class and its awaited twin are written out, so they could drift apart."""

import inspect

import pytest

import eventcloud

TWINS = [name.removeprefix("Async") for name in eventcloud.__all__ if name.startswith("Async")]


def surface(kind):
    return {
        name: list(inspect.signature(member).parameters.values()) if callable(member) else None
        for name, member in inspect.getmembers(kind)
        if not name.startswith("_")
    }


@pytest.mark.parametrize("name", TWINS)
def test_twins_have_the_same_methods_and_parameters(name):
    blocking = surface(getattr(eventcloud, name))
    if name == "Cloud":
        del blocking["close"]  # `open_cloud` closes its own
    assert surface(getattr(eventcloud, f"Async{name}")) == blocking
