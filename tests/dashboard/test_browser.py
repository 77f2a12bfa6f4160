"""The dashboard in headless Chromium."""

import os
import shutil
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.parse import urlsplit

import pytest
from playwright.async_api import async_playwright, expect
from starlette.responses import PlainTextResponse
from toolplait.serving.listener import bind_socket, serve_app

from tests.dashboard.seed_data import MARKUP, TOKEN
from tests.support.cli import TOOLPLAIT

pytestmark = pytest.mark.full
expect.set_options(timeout=60_000)


@pytest.fixture
async def page(dashboard_harness):
    """Yield a page authenticated through the login form.

    Assert that it makes no external request and violates no content security policy.
    """
    requested_urls, console_errors = [], []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page()
        page.set_default_timeout(60_000)
        page.on("request", lambda request: requested_urls.append(request.url))
        await page.goto(f"{dashboard_harness.url}/runs")
        await page.get_by_label("Operator token").fill(TOKEN)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("heading", name="Runs")).to_be_visible()
        await page.wait_for_load_state()
        page.on("console", lambda message: console_errors.append(message.text))
        page.on("pageerror", lambda error: console_errors.append(error))
        yield page
        await browser.close()
    assert [entry for entry in console_errors if "401 (Unauthorized)" not in str(entry)] == []
    assert [url for url in requested_urls if not url.startswith("http://127.0.0.1:") or TOKEN in url] == []


async def test_tool_markup_is_escaped_on_every_page(dashboard_harness, page):
    call = dashboard_harness.engine.call
    results = [
        await call("echo", {"text": MARKUP, "fail": True}, session=MARKUP, via=MARKUP, mode=MARKUP),
        await call(MARKUP),
        await call("run_code", {"code": f"await echo(text={MARKUP!r})"}),
        await call("guarded_pay", {"cents": 1, "note": MARKUP}),
    ]
    runs = [
        f"/runs/{run_id}"
        for run_id in (*(result.run_id for result in results), await dashboard_harness.run_task(MARKUP))
    ]
    for path in ("/", "/runs", "/waiting", "/tools", "/tools/echo", "/metrics", *runs, f"{runs[2]}?step=/1"):
        await page.goto(dashboard_harness.url + dashboard_harness.app_state.sessions.base + path)
        await expect(page.locator("main")).to_contain_text("id=stray" if path not in ("/", "/metrics") else "<")
        assert (await page.locator("#stray").count(), await page.locator("main img").count()) == (0, 0), path
        assert (await page.title()).endswith("toolplait")


async def test_another_local_server_receives_no_cookie_and_an_unprefixed_url_stays_authenticated(
    dashboard_harness, page
):
    received_headers = []

    async def record_request(scope, receive, send):
        received_headers.append(str(scope["headers"]))
        await PlainTextResponse("Hello")(scope, receive, send)

    listener, url = bind_socket("127.0.0.1", 0)
    with listener:
        async with serve_app(record_request, listener):
            await page.goto(f"{url}/runs")
            await page.goto("about:blank")
    assert received_headers
    assert not [
        headers
        for headers in received_headers
        if "toolplait-" in headers or dashboard_harness.app_state.sessions.base in headers
    ]
    for path in ("/alerts", f"/{'0' * 24}/alerts"):
        await page.goto(dashboard_harness.url + path, wait_until="commit")
        await expect(page.get_by_role("heading", name="Thresholds")).to_be_visible()
    await page.wait_for_load_state()
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("Operator token")).to_be_visible()


async def test_tool_search_call_and_approval_are_keyboard_accessible(dashboard_harness, page):
    async def press_keys(*key_names):
        async with page.expect_navigation():
            for key in key_names:
                await page.keyboard.press(key)

    async def focus_element(target):
        for _ in range(40):
            await page.keyboard.press("Tab")
            if await target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"{target} did not receive focus after 40 Tab presses")

    await press_keys("g", "c")
    await press_keys("/", *"guarded_pay", "Enter")
    await press_keys("j", "Enter")
    await focus_element(page.get_by_label("cents"))
    await press_keys("9", "Enter")
    await press_keys("g", "w")
    await focus_element(page.get_by_role("button", name="Approve"))
    await press_keys("Enter")
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert (
        await dashboard_harness.wait_for_final_status((await dashboard_harness.engine.store.history.list_runs())[0].id)
        == "ok"
    )
    assert dashboard_harness.read_payments() == ["9"]
    await page.keyboard.press("?")
    await expect(page.get_by_role("dialog")).to_be_visible()


async def test_live_refresh_adds_runs_and_preserves_focus(dashboard_harness, page):
    first_run_id = await dashboard_harness.run_task("Hello")
    await expect(page.get_by_text(first_run_id)).to_be_visible()
    await page.keyboard.press("j")
    await expect(page.get_by_text(await dashboard_harness.run_task("Again"))).to_be_visible()
    await expect(page.locator(f'a[href$="/runs/{first_run_id}"]')).to_be_focused()
    await page.keyboard.press("Enter")
    await page.get_by_role("button", name="Distill").click()
    await expect(page.get_by_label("The workflow")).to_contain_text("call: echo")


async def test_open_authenticates_the_browser_without_a_secret_on_its_command_line(tmp_path):
    (tmp_path / "toolplait.yaml").write_text("code: false\n")
    (browser_script := tmp_path / "browser").write_text('#!/bin/sh\necho "browser $@"\n')
    browser_script.chmod(0o700)
    environment = os.environ | {"BROWSER": str(browser_script), "TOOLPLAIT_OPERATOR_TOKEN": TOKEN}
    command = [TOOLPLAIT, "ui", "--port", "0", "--open"]
    with Popen(command, cwd=tmp_path, env=environment, stdout=PIPE, text=True) as server:
        try:
            (url,) = next(line for line in server.stdout if line.startswith("browser ")).split()[1:]
            file = Path(urlsplit(url).path)
            assert "code=" not in url and file.stat().st_mode & 0o077 == 0
            async with async_playwright() as playwright:
                browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = await browser.new_page()
                await page.goto(url, wait_until="commit")
                await expect(page.get_by_role("heading", name="Overview")).to_be_visible()
                # A form requires the session key, which must persist across the redirect from the file URL.
                await page.get_by_role("link", name="Alerts").first.click()
                await page.get_by_role("button", name="Save").click()
                await expect(page.get_by_text("Saved.")).to_be_visible()
                await browser.close()
        finally:
            server.terminate()
    assert not file.exists()
