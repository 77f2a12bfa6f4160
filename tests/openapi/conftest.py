import pytest

from tests.openapi.support import RequestRecorder
from tests.upstreams.support import serve_app


@pytest.fixture(scope="session")
def _recorder():
    recorder = RequestRecorder()
    with serve_app(recorder, lifespan="off") as recorder.url:
        yield recorder


@pytest.fixture
def service(_recorder):
    _recorder.requests.clear()
    _recorder.responses.clear()
    return _recorder
