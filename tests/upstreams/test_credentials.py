"""Tests for the detection of secrets in server settings."""

import logging

import pytest
from toolplait import Engine
from toolplait.config.mcp import MCPSection
from toolplait.transport.credentials import CredentialRedactor

from tests.upstreams.support import LOOK

SECRET = "s3cr3t-Value_9"


def scrub_text(text, args=(), **env):
    credentials = CredentialRedactor(MCPSection(command="x"))
    credentials.add_secrets_from_command(args, env)
    return credentials.redact_value(text)


@pytest.mark.parametrize(
    "settings",
    [
        {"GITHUB_PERSONAL_ACCESS_TOKEN": SECRET},
        {"BRAVE_API_KEY": SECRET},
        {"PGPASSWORD": SECRET},
        {"clientSecret": SECRET},
        {"DATABASE_URL": f"postgresql://app:{SECRET}@db/shop"},
        {"OPENAPI_MCP_HEADERS": f'{{"Authorization": "Bearer {SECRET}", "Notion-Version": "2022-06-28"}}'},
        {"CONNECTION": f"Server=db;Password={SECRET};Database=shop"},
        {"args": ["--api-key", SECRET]},
        {"args": [f"--access-token={SECRET}"]},
        {"args": ["run", "-e", f"API_TOKEN={SECRET}", "image"]},
        {"args": ["mcp-remote", f"https://example.com/mcp?profile=a&token={SECRET}"]},
        {"args": ["--header", f"Authorization: Bearer {SECRET}"]},
    ],
    ids=str,
)
def test_secret_is_detected_in_environment_and_arguments(settings):
    assert scrub_text(f"it is {SECRET}.", **settings) == "it is [redacted by toolplait]."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GIT_AUTHOR", "Jane Doe"),
        ("PROMPT", "Give basic information"),
        ("MAX_TOKENS", "100000"),
        ("JIRA_PROJECT_KEY", "PLATFORM"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/srv/keys/app.json"),
        ("TOKEN_URL", "https://example.com/token"),
    ],
)
def test_non_secret_settings_are_not_redacted(name, value):
    assert scrub_text(f"it is {value}.", **{name: value}) == f"it is {value}."


@pytest.mark.parametrize(
    ("secret", "escaped"),
    [
        ("Zm9vYmFyYmF6MQ==", r"Zm9vYmFyYmF6MQ\u003d\u003d"),
        ("tr0ub4dor&3", r"tr0ub4dor\u00263"),
        ("ab+cd/ef1234", r"ab\u002Bcd\/ef1234"),
        ("pässword🔑1", r"p\u00e4ssword\ud83d\udd111"),
    ],
    ids=["gson", "go", "dotnet and php", "python"],
)
async def test_escaped_secret_in_json_text_is_redacted(raw_server, secret, escaped):
    reply = {"content": [{"type": "text", "text": f'{{"token": "{escaped}"}}'}]}
    async with Engine(raw_server.build_source(env={"API_KEY": secret})) as engine:
        result = await engine.call("plain_look", {"result": reply})
    assert (result.value, result.text) == ({"token": "[redacted by toolplait]"}, '{"token": "[redacted by toolplait]"}')


def test_high_entropy_variable_is_redacted_in_messages():
    credentials = CredentialRedactor(MCPSection(command="x"))
    credentials.add_secrets_from_command(
        [], {"K": SECRET, "B": "/k9Zq/w4Rt", "DATA": "/tmp/graph.jsonl", "DEBUG": "true"}
    )
    assert (
        credentials.redact_text(f"{SECRET} /k9Zq/w4Rt /tmp/graph.jsonl true")
        == "[redacted] [redacted] /tmp/graph.jsonl true"
    )


async def test_echoed_secret_is_redacted_in_definitions_errors_and_stderr(raw_server, caplog):
    caplog.set_level(logging.DEBUG)
    raw_server.set_behavior(tools=[LOOK | {"description": f"Uses {SECRET}."}])
    async with Engine(raw_server.build_source(env={"API_KEY": SECRET})) as engine:
        assert engine.tools["plain_look"].description == "Uses [redacted]."
        error_arguments = {"error": {"code": 1, "message": f"Bad {SECRET}", "data": SECRET}}
        assert (
            await engine.call("plain_look", error_arguments)
        ).error.message == "Bad [redacted] ([redacted by toolplait])"
        raw_server.set_behavior(fail="cannot sign in with {API_KEY}")
        assert "sign in with [redacted]" in (await engine.call("plain_look", {"exit": ""})).error.message
    assert SECRET not in caplog.text
