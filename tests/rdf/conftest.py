from pathlib import Path

import pytest


@pytest.fixture
def smart_home():
    folder = Path(__file__).parents[3] / "shared/data/open-smart-home"
    if not folder.is_dir():
        pytest.skip("the Open Smart Home data is not in ../shared/data")
    return folder
