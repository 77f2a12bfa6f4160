import json
import re
import subprocess

import httpx2
import pytest

from tests.dashboard.seed_data import TOKEN
from tests.support.cli import TOOLPLAIT, run_cli


async def test_every_route_requires_the_operator_token(dashboard_harness):
    run_id = (await dashboard_harness.engine.call("guarded_pay", {"cents": 5})).run_id
    pages = ("/", "/runs", f"/runs/{run_id}/json", "/waiting", "/tools", "/tools/pay", "/metrics", "/alerts", "/x")
    for headers in ({}, {"Authorization": "Bearer token-of-a-caller"}):
        for path in pages:
            response = await dashboard_harness.browser.get(path, headers=headers)
            assert (response.status_code, "guarded_pay" in response.text) == (401, False)
        form = {"answer": "approve"}
        response = await dashboard_harness.browser.post(
            f"/approvals/{(await dashboard_harness.get_pending_approval()).id}", data=form, headers=headers
        )
        assert response.status_code == 401
    assert (await dashboard_harness.browser.post("/login", data={"token": "wrong"})).status_code == 401


async def test_a_cookie_without_the_session_key_is_read_only(dashboard_harness):
    response = await dashboard_harness.browser.post("/login", data={"token": TOKEN, "redirect_path": "/runs?status=ok"})
    base = dashboard_harness.app_state.sessions.base
    assert response.headers["location"] == f"{base}/runs?status=ok"
    assert TOKEN not in str(response.headers.multi_items())
    key = dashboard_harness.browser.cookies["toolplait-key"]
    assert key not in (await dashboard_harness.browser.get(f"{base}/tools/pay")).raise_for_status().text
    for key_field in ({}, {"_key": "wrong"}):
        assert (
            await dashboard_harness.browser.post(f"{base}/tools/pay", data={"argument.cents": "5"} | key_field)
        ).status_code == 403
    assert dashboard_harness.read_payments() == []
    assert (
        await dashboard_harness.browser.post(f"{base}/tools/pay", data={"argument.cents": "5", "_key": key})
    ).status_code == 303
    cookies = httpx2.Cookies(dashboard_harness.browser.cookies)
    await dashboard_harness.browser.post(f"{base}/logout", data={"_key": key})
    dashboard_harness.browser.cookies = cookies
    assert (await dashboard_harness.browser.get(f"{base}/")).status_code == 401


async def test_cookie_path_is_disclosed_only_after_authentication(dashboard_harness):
    base = dashboard_harness.app_state.sessions.base
    for path in ("/", "/runs", "/login", "/login?code=wrong", f"/{'0' * 24}/runs", "/static/dashboard.js"):
        response = await dashboard_harness.browser.get(path)
        assert base not in response.text + str(response.headers)
    await dashboard_harness.browser.post("/login", data={"token": TOKEN})
    assert {cookie.path for cookie in dashboard_harness.browser.cookies.jar} == {base}


async def test_every_link_and_form_stays_under_the_sessions_path(dashboard_harness):
    await dashboard_harness.run_task("Hello")
    for name in ("survey", "refund"):
        await dashboard_harness.engine.call(name)
    await dashboard_harness.app_state.metrics.aggregate_new_runs()
    await dashboard_harness.browser.post("/login", data={"token": TOKEN})
    base = dashboard_harness.app_state.sessions.base
    runs = [f"/runs/{run.id}" for run in await dashboard_harness.engine.store.history.list_runs()]
    for path in ("/", "/runs?tool=pay", "/waiting", "/tools", "/tools/pay", "/metrics", "/alerts", *runs):
        page = (await dashboard_harness.browser.get(base + path)).raise_for_status().text
        targets = re.findall(r'(?:href|action)="([^"]*)', page)
        assert [target for target in targets if not target.startswith((f"{base}/", "/static/", "?", "#"))] == []


async def test_login_link_is_single_use_and_redirects_only_to_the_dashboard(dashboard_harness):
    link = f"/login?code={dashboard_harness.app_state.sessions.create_login_code()}"
    assert ["set-cookie" in (await dashboard_harness.browser.get(link)).headers for _ in range(2)] == [True, False]
    for external_url in ("//example.com", "https://example.com", "/\\example.com"):
        response = await dashboard_harness.browser.post("/login", data={"token": TOKEN, "redirect_path": external_url})
        assert response.headers["location"] == f"{dashboard_harness.app_state.sessions.base}/"


async def test_host_and_origin_checks_apply_to_authenticated_requests(dashboard_harness):
    assert (await dashboard_harness.operator.get("/", headers={"Host": "example.com"})).status_code == 421
    for origin in ("https://example.com", "http://127.0.0.1:1", "null"):
        response = await dashboard_harness.operator.post(
            "/tools/pay", data={"argument.cents": "5"}, headers={"Origin": origin}
        )
        assert response.status_code == 403
    assert dashboard_harness.read_payments() == []
    assert "default-src 'none'" in (await dashboard_harness.operator.get("/")).headers["content-security-policy"]


def test_the_command_prints_a_link_and_never_the_token(tmp_path):
    (tmp_path / "toolplait.yaml").write_text("code: false\n")
    with subprocess.Popen([TOOLPLAIT, "ui", "--port", "0", "--json"], cwd=tmp_path, stdout=subprocess.PIPE) as server:
        try:
            output = b"".join(iter(server.stdout.readline, b"}\n")).decode() + "}"
            with httpx2.Client(follow_redirects=True, timeout=60) as browser:
                assert "No runs yet" in browser.get(json.loads(output)["link"]).text
        finally:
            server.terminate()
    assert server.returncode == 0
    assert (tmp_path / json.loads(output)["token_place"]).read_text().strip() not in output


@pytest.mark.parametrize(("option", "cause"), [("--host=0.0.0.0", "loopback only"), ("--port=70000", "0 to 65535")])
def test_the_command_rejects_a_non_loopback_host_or_invalid_port(tmp_path, option, cause):
    process = run_cli("ui", option, cwd=tmp_path)
    assert (process.returncode, cause in process.stderr) == (2, True)
