import pytest

from tests.secure import secure_cloud


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """A real cloud with keys and a gateway."""
    with secure_cloud(tmp_path_factory.mktemp("guarded"), http_port=0) as cloud:
        yield cloud
