import pytest

from tests.sandbox.harness import open_harness


@pytest.fixture(scope="module", params=["cpython", "monty"])
def backend(request):
    return request.param


@pytest.fixture(scope="module")
async def shared_harness(backend):
    async with open_harness(backend=backend) as harness:
        yield harness


@pytest.fixture
async def harness(shared_harness):
    """Return the reset harness for each backend. A module's tests share its engine, since sandbox startup is slow."""
    shared_harness.__init__()
    return shared_harness


@pytest.fixture(scope="module")
async def cpython():
    async with open_harness(backend="cpython") as harness:
        yield harness
