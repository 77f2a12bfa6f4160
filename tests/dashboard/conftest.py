import shutil
from pathlib import Path

import httpx2
import pytest
from toolplait import Engine
from toolplait.dashboard.app import open_dashboard
from toolplait.serving.credentials import BearerToken
from toolplait.serving.listener import bind_socket, serve_app

from tests.dashboard.seed_data import TOKEN, DashboardHarness


@pytest.fixture
async def dashboard_harness(tmp_path):
    """Serve the dashboard for a copy of the fixture project on a loopback port."""
    shutil.copytree(Path(__file__).with_name("project"), tmp_path, dirs_exist_ok=True)
    listener, url = bind_socket("127.0.0.1", 0)
    with listener:
        async with (
            Engine.from_config(tmp_path / "toolplait.yaml") as engine,
            open_dashboard(engine, BearerToken(TOKEN, "the test")) as (app, app_state),
            serve_app(app, listener),
            httpx2.AsyncClient(base_url=url, timeout=60) as browser,
            httpx2.AsyncClient(base_url=url, timeout=60, follow_redirects=True) as operator,
        ):
            operator.headers["Authorization"] = f"Bearer {TOKEN}"
            yield DashboardHarness(tmp_path, url, engine, app_state, operator, browser)
