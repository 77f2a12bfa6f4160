"""Values that expressions derive from secrets."""

import json

import pytest
from toolplait import Tool

from tests.workflows.harness import open_workflow_engine

PASSWORD = "Tr0ub4dor/horse staple"
HEADER = "input: {password: {type: string, secret: true}, pin: {type: integer, secret: true}}\n"


async def send_and_redact(directory, steps, **files):
    """Run `steps` and return the redacted `x` argument of each call to the `record` tool."""
    recorded = []

    async def record_argument(arguments, context):
        recorded.append(context.run.secrets.redact_value(arguments["x"]))

    recorder = Tool(name="record", handler=record_argument, takes_context=True, input_schema={"properties": {"x": {}}})
    async with open_workflow_engine(directory, recorder, flow=HEADER + steps, **files) as (engine, _):
        result = await engine.call("flow", {"password": PASSWORD, "pin": 482913})
    assert result.ok, result.error
    return recorded


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("password[2:12]", "[redacted]"),
        ("password[::-1]", "[redacted]"),
        ("password.split('/')", ["[redacted]", "[redacted]"]),
        ("to_base64('user:' + password)", "[redacted]"),
        ("sha256(password)", "[redacted]"),
        ("'-'.join([c for c in password])", "[redacted]"),
        ("'-'.join(reversed(password))", "[redacted]"),
        ("f'Bearer {password[:9].upper()}'", "Bearer [redacted]"),
        ("pin + 1", "[redacted]"),
        ("f'{pin:x}'", "[redacted]"),
        ("[password[3:] for n in range(30000)][0]", "[redacted]"),
        ("{'user': 'ada', 'key': password}.get('user').upper()", "ADA"),
        ("json(to_json({'user': 'ada', 'key': password}))", {"user": "ada", "key": "[redacted]"}),
        ("[v.replace('o', '0') for v in ['Lovelace', password]]", ["L0velace", "[redacted]"]),
        ("len(password) * 100", 2200),
    ],
)
async def test_only_derived_values_are_redacted(tmp_path, expression, expected):
    steps = f"steps:\n  sent: {{call: record, with: {{x: {json.dumps('=' + expression)}}}}}"
    assert await send_and_redact(tmp_path, steps) == [expected]


async def test_taint_follows_variables_loops_and_nested_workflows(tmp_path):
    steps = """steps:
      parts: {value: "=password.split('/')"}
      sent: {for: part in parts, call: inner, with: {text: '=part[1:]'}}
    """
    nested_workflow = "input: {text: string}\nsteps:\n  sent: {call: record, with: {x: '=text[::-1]'}}"
    assert await send_and_redact(tmp_path, steps, inner=nested_workflow) == ["[redacted]"] * 2
