import os

import pytest

from tests.agent.endpoint import MODELS, ModelEndpoint
from tests.agent.support_tools import SupportTools


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch, tmp_path):
    """Remove provider credentials from the environment, so that no test can call a hosted model."""
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path / "anthropic"))


def _serve_endpoint(provider):
    with ModelEndpoint(provider) as endpoint:
        yield endpoint
    assert endpoint.validation_errors == []


@pytest.fixture(params=MODELS)
def endpoint(request):
    yield from _serve_endpoint(request.param)


@pytest.fixture
def claude():
    yield from _serve_endpoint("anthropic")


@pytest.fixture
def gpt():
    yield from _serve_endpoint("openai")


@pytest.fixture
def local():
    yield from _serve_endpoint("chat")


@pytest.fixture
def support_tools():
    return SupportTools()
