import pytest

from tests.support.clock import AdjustableClock
from tests.support.git import PATH_WITH_GIT


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session", autouse=True)
def isolated_state_directory(tmp_path_factory):
    """Use temporary state directories, so that tests neither read nor modify the user's approvals and tokens."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("TOOLPLAIT_SKILL_APPROVALS", str(tmp_path_factory.mktemp("skill-approvals")))
        yield


@pytest.fixture(scope="session", autouse=True)
def git_on_path():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", PATH_WITH_GIT)
        yield


@pytest.fixture
def clock(monkeypatch):
    """Replace the product's wall clock with one that `clock.advance(seconds)` moves forward."""
    adjustable_clock = AdjustableClock()
    monkeypatch.setattr("toolplait.core.clock.get_time", adjustable_clock.get_time)
    return adjustable_clock


@pytest.fixture(params=["loop", "code", "workflow"])
def call_mode(request):
    from tests.support.call_modes import CALL_MODES

    return CALL_MODES[request.param]


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import run_server

    with run_server() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.full)])
def store(request, tmp_path):
    """Return the path or URL of a new, empty store for each backend."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").create_database()
    return str(tmp_path / "state" / "store.db")
