"""A model never reads an upstream's credential, and cannot write its placeholder back."""

from toolplait.core.redaction import CREDENTIAL_PLACEHOLDER

from tests.agent.endpoint import build_call_reply
from tests.agent.support_tools import run_task
from tests.upstreams.support import RawServer

TOKEN = "t0k3n-Value_42"


async def test_a_model_reads_the_placeholder_and_cannot_write_it(claude, tmp_path):
    server = RawServer(tmp_path)
    claude.queue_replies(
        build_call_reply("plain_look"), build_call_reply("plain_act", text=CREDENTIAL_PLACEHOLDER), "Done."
    )
    await run_task(claude, [server.build_source(env={"API_TOKEN": TOKEN})])
    assert CREDENTIAL_PLACEHOLDER.encode() in claude.raw[1]
    assert TOKEN.encode() not in b"".join(claude.raw)
    assert server.read_log("began") == [{}]
