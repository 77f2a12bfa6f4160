import pytest

from tests.upstreams.support import RawServer


@pytest.fixture
def raw_server(tmp_path):
    return RawServer(tmp_path)
