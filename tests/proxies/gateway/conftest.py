import pytest

from tests.proxies.gateway.running import running_gateway


@pytest.fixture(scope="session")
def gateway(shared_cloud, tmp_path_factory):
    with running_gateway(shared_cloud.address, tmp_path_factory.mktemp("gateway")) as running:
        yield running
