import httpx
import pytest

import eventcloud
from tests.cli.processes import CommandLine


@pytest.fixture(scope="package")
def _cloud():
    with eventcloud.local(peers=1, http_port=0, allow_hosts=["127.0.0.1"]) as cloud:
        yield cloud


@pytest.fixture
def cloud(_cloud):
    """A cloud with no set-up and no data, as there is only one set-up to a cloud."""
    yield _cloud
    _cloud.apply("", prune=True)
    _cloud.putget().delete(all=True)


@pytest.fixture
def http(cloud):
    with httpx.Client(base_url=cloud.url, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def cli(cloud, tmp_path):
    with CommandLine(cloud.address, tmp_path) as command_line:
        yield command_line
