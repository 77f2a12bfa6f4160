"""A test harness for a running dashboard and its project."""

import html
import re
from dataclasses import dataclass
from pathlib import Path

import anyio
import httpx2
from toolplait import Agent, Engine
from toolplait.agent.model import Model, TokenCounts, ToolCall, Turn
from toolplait.dashboard.app_state import DashboardState

TOKEN = "token-of-the-operator"
MARKUP = "</pre></textarea></title>\"'><img id=stray src=x onerror=\"document.title='ran'\">"


class _EchoModel(Model):
    name = "stand-in"

    async def respond(self, transcript, on_text):
        last_message = transcript.messages[-1]
        initial_calls = (ToolCall("c1", "echo", {"text": last_message.text}), ToolCall("c2", "pay", {"cents": 1}))
        calls = () if last_message.results else initial_calls
        return Turn(
            "" if calls else f"It said {last_message.results[0].text}", calls, tokens=TokenCounts(90, 10), cost=0.25
        )


@dataclass
class DashboardHarness:
    directory: Path
    url: str
    engine: Engine
    app_state: DashboardState
    operator: httpx2.AsyncClient
    # An unauthenticated client.
    browser: httpx2.AsyncClient

    async def fetch_page(self, path):
        return (await self.operator.get(path)).raise_for_status().text

    async def fetch_text(self, path):
        return extract_text(await self.fetch_page(path))

    async def run_task(self, text):
        return (await Agent(self.engine, _EchoModel(), mode="loop").run(text)).run_id

    async def get_pending_approval(self):
        (approval,) = await self.engine.store.approvals.pending()
        return approval

    async def wait_for_final_status(self, run_id):
        with anyio.fail_after(60):
            return (await self.engine.store.history.wait_for(run_id)).status

    def read_payments(self):
        log = self.directory / "payments.log"
        return log.read_text().split() if log.exists() else []


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())
