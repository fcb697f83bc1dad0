"""Further cases of a test, for which the usual run has no time."""

import pytest


def long(cases):
    return [pytest.param(each, marks=pytest.mark.long) for each in cases]
