"""An upstream's credentials reach other tools unaltered, and never a client, a model or the history."""

import json

import pytest
from toolplait import CodeMode, Context, Engine, Tool, Workflows, tool
from toolplait.config.mcp import MCPSection
from toolplait.core.redaction import CREDENTIAL_PLACEHOLDER
from toolplait.transport.credentials import CredentialRedactor, is_credential

from tests.upstreams.support import RawServer

TOKEN = "t0k3n-Value_42"
CONTENT = f"token: {TOKEN}\n"
REDACTED_CONTENT = f"token: {CREDENTIAL_PLACEHOLDER}\n"
READ = {"result": {"content": [{"type": "text", "text": CONTENT}]}}


@pytest.fixture
def source(tmp_path):
    return RawServer(tmp_path).build_source(env={"API_TOKEN": TOKEN})


@pytest.fixture
def saved_texts():
    return []


@pytest.fixture
def save(saved_texts):
    @tool
    async def save(text: str) -> None:
        saved_texts.append(text)

    return save


@tool
async def copy(context: Context) -> str:
    text = (await context.call("plain_look", READ)).unwrap()
    await context.progress(1, None, text)
    (await context.call("save", {"text": text})).unwrap()
    return text


async def test_only_the_next_tool_receives_the_credential(source, save, saved_texts, tmp_path):
    messages = []

    async def record_progress(done, total, message):
        messages.append(message)

    settings = {"plain_look": {"cache": "1h"}}
    async with Engine(source, save, copy, store=tmp_path / "store.db", tools=settings) as engine:
        # The second call is a keyed retry, and the third reads from the cache.
        results = [await engine.call("copy", key=key, progress=record_progress) for key in ("a", "a", "b")]
        history = [await engine.store.history.list_calls(result.run_id) for result in results]
    assert saved_texts == [CONTENT] * 2
    assert [result.value for result in results] == [REDACTED_CONTENT] * 3
    assert messages == [REDACTED_CONTENT] * 2
    assert TOKEN not in repr(history)


async def test_a_cached_composite_result_is_redacted(source):
    async def read_content(_, context):
        return await context.call("plain_look", READ)

    workflow = Tool(name="read", handler=read_content, takes_context=True, kind="workflow", effect="read")
    async with Engine(source, workflow, tools={"read": {"cache": "1h"}}) as engine:
        assert [(await engine.call("read")).text for _ in range(2)] == [REDACTED_CONTENT] * 2


async def test_a_fail_if_message_is_redacted(source):
    async with Engine(source, tools={"plain_look": {"fail_if": "=true"}}) as engine:
        assert (await engine.call("plain_look", READ)).error.message == REDACTED_CONTENT


async def test_a_session_keeps_the_credential_out_of_later_output(source, save, saved_texts):
    programs = [f"text = await plain_look(**{READ!r})".replace(TOKEN, "t0k3n' + '-Value_42"), "print(text)\n1 / 0"]
    programs.append("await save(text=text)\nprint(text)\ntext.upper()")
    async with Engine(source, save, CodeMode()) as engine:
        results = [await engine.call("run_code", {"code": code, "session": "s"}) for code in programs]
    assert saved_texts == [CONTENT]
    assert CREDENTIAL_PLACEHOLDER in results[1].error.message
    assert TOKEN.lower() not in repr(results).lower()


@pytest.mark.parametrize("stored", [False, True])
async def test_another_engine_rejects_write_containing_placeholder(source, save, saved_texts, tmp_path, stored):
    async with Engine(source) as engine:
        text = (await engine.call("plain_look", READ)).value
    async with Engine(save, store=tmp_path / "store.db" if stored else None) as engine:
        rejected_result = await engine.call("save", {"text": text})
        (await engine.call("save", {"text": "name: [redacted]"})).unwrap()
    assert rejected_result.error.code == "invalid_arguments"
    assert saved_texts == ["name: [redacted]"]


def create_credentials(environment):
    credentials = CredentialRedactor(MCPSection(command="x"))
    credentials.add_secrets_from_command([], environment)
    return credentials


@pytest.mark.parametrize(
    ("environment", "text"),
    [
        ({"BLOB_KEY_PREFIX": "invoices"}, "invoices/2026.csv"),
        ({"AUTH_BACKEND": "keycloak"}, "keycloak"),
        ({"AUTH": "github"}, "github"),
        ({"SESSION_MAX_AGE": "2592000"}, "2592000"),
        ({"TOKEN_EXPIRY": "86400000"}, "86400000"),
        ({"PASSWORD_POLICY": "strict"}, "strict"),
        ({"S3_KEY": "exports/2026/q1.csv"}, "exports/2026/q1.csv"),
        ({"AWS_REGION": "eu-west-1"}, "eu-west-1"),
        ({"DSN": "mysql://billing:billing@db/main"}, "billing"),
        ({"DSN": "mysql://app:billing@db/billing"}, "billing"),
        ({"PGPASSWORD": "billing", "PGUSER": "billing"}, "billing"),
        ({"CONNECTION": "Password=billing;Database=billing"}, "billing"),
    ],
)
def test_non_secret_setting_is_not_redacted(environment, text):
    credentials = create_credentials(environment)
    assert (credentials.redact_value(text), credentials.redact_text(text)) == (text, text)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_PASS", "sunshine"),
        ("API_TOKEN_2", "12345678"),
        ("STRIPE_KEY", "sk-test-123"),
        ("SECRET_KEY_BASE", "9f86d081884c7d65"),
        ("TOKEN_STAGING", "correct-horse-battery"),
        ("SESSION", "a1B2c3D4e5"),
        ("GH", "ghp_" + "a1B2" * 9),
    ],
)
def test_a_credential_is_redacted(name, value):
    assert create_credentials({name: value}).redact_value(f"<{value}>") == f"<{CREDENTIAL_PLACEHOLDER}>"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("content[9:]", "*\n"),
        ("content[:15]", "token: *"),
        ("content[:5]", "token"),
        ("content.upper()", "TOKEN: *\n"),
        ("content.replace('-', '+')", "token: *\n"),
        ("'prefix ' + content[:15] + ' suffix'", "prefix token: * suffix"),
        ("to_base64(content[9:18])", "*"),
        ("content.split()[1][::-1]", "*"),
    ],
)
async def test_only_the_part_that_an_expression_derives_from_a_credential_is_redacted(
    source, tmp_path, expression, expected
):
    read_step = {"call": "plain_look", "with": {"result": "=response"}}
    document = {"input": {"response": "object"}, "steps": {"content": read_step}, "output": f"={expression}"}
    (path := tmp_path / "derive.json").write_text(json.dumps(document))
    async with Engine(source, Workflows(path)) as engine:
        result = await engine.call("derive", {"response": READ["result"]})
    assert result.unwrap() == expected.replace("*", CREDENTIAL_PLACEHOLDER)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("GROUP_KEY", "customer_id", False),
        ("CURSOR_KEY", "last_updated_at", False),
        ("GOOGLE_APPLICATION_CREDENTIALS", "creds.json", False),
        ("CLIENT_SECRET", "config/client-123456789abc.json", False),
        ("PRIVATE_KEY", "C:\\keys\\server.pem", False),
        ("API_KEY", "customer_id", True),
        ("SIGNING_KEY", "correct_horse", True),
        ("DB_PASSWORD", "hunter2.key", True),
    ],
)
def test_a_file_name_or_field_name_is_not_a_credential(name, value, expected):
    assert is_credential(name, value) is expected
