import gc
import os
import socket

import pytest

import eventcloud
from tests.cli.processes import CommandLine


def pytest_collection_finish():
    """Keeps the modules and the tests out of garbage collections, which they would make slow."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not os.environ.get("EVENTCLOUD_LONG_TESTS"):
        pytest.skip("a long run; set EVENTCLOUD_LONG_TESTS=1")


@pytest.fixture(scope="session", autouse=True)
def _state_folder(tmp_path_factory):
    """Keeps the key that encrypting publishers make out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def dead_address():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture(scope="session")
def shared_cloud():
    """Three peers for all tests that keep to graphs, sources and subscriptions of their own."""
    with eventcloud.local() as cloud:
        yield cloud


@pytest.fixture
def offline(dead_address, tmp_path):
    """The command line, with no cloud behind it."""
    with CommandLine(dead_address, tmp_path) as command_line:
        yield command_line


@pytest.fixture
def cli(shared_cloud, tmp_path):
    """The command line, on the shared cloud."""
    with CommandLine(shared_cloud.address, tmp_path) as command_line:
        yield command_line
