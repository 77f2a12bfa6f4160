import json

import pytest
from toolplait import ConfigError, Engine, tool
from toolplait.evals.suite import load_suite
from toolplait.evals.suite_validation import validate_suite

CASE = "cases:\n  - input: Hello\n"
PLAN = CASE + "    tools: []\nplans:\n  - task: Greet {who}\n    answer: Hi\n    steps:\n"


@tool(effect="read")
async def find_user(email: str) -> str:
    return email


@tool
async def send_mail(to: str) -> str:
    return to


@pytest.mark.parametrize(
    ("text", "location", "expected_message"),
    [
        (CASE, "2:5", "has no assertion"),
        (CASE + "    tool: [find_user]", "3:5", 'did you mean "tools"'),
        (CASE + "    tools: [find_usr]", "3:13", 'did you mean "find_user"'),
        (CASE + "    never: [sned_*]", "3:13", "no tool"),
        (CASE + "    arguments: {find_user: {emial: a}}", "3:17", 'did you mean "email"'),
        (CASE + "    arguments: {find_user: a}", "3:17", "a mapping of arguments"),
        (CASE + "    answer: [=len(anser) > 1]", "3:14", 'did you mean "answer"'),
        (CASE + "    answer: true", "3:5", "should be a non-empty string"),
        (CASE + "    state: [{call: send_mail, expect: 1}]", "3:13", "checked with reads"),
        (CASE + "    state: [find_user]", "3:13", "`expect` or `check`"),
        (CASE + "    state: [{call: find_user, check: result}]", "3:31", "starts with ="),
        (CASE + "    tools: [look_at_pay]", "2:5", "`approve: true`"),
        (CASE + "    tools: [send_mail]", "3:5", "--allow-writes"),
        (CASE + "    tools: [send_mail]\n    reset: send_mail\n    read_only: true", "3:5", "read_only"),
        (CASE + "    tools: []\n    mock: {send_mial: 1}", "4:12", 'did you mean "send_mail"'),
        (CASE + "    tools: []\n  - {input: Hello, tools: []}", "4:5", "unique name"),
        (PLAN + "      a: {call: find_user, with: {email: =woh}}", "8:35", 'no variable "woh"'),
        (PLAN + "      a: {value: =b}\n      b: {value: 1}", "8:11", 'no variable "b"'),
        (PLAN + "      a: {call: find_users}", "8:11", 'did you mean "find_user"'),
        (PLAN + "      a: {call: find_user, value: 1}", "8:7", "one of call"),
        (PLAN + "      a: {value: =sha256(who)}", "8:11", "cannot write sha256()"),
        (PLAN + "      who: {value: 1}", "8:7", "cannot be named"),
        (PLAN + "      a: {call: find_user, for: who}", "8:28", "NAME in"),
        (PLAN.replace("{who}", "{who:date}") + "      a: {value: 1}", "5:5", "{name:number}"),
        ("plans:\n  - answer: Hi", "2:5", "requires `task`"),
        ("just words", "1:1", "should be a mapping"),
    ],
)
async def test_suite_error_includes_location_and_hint(tmp_path, text, location, expected_message):
    (file := tmp_path / "evals.yaml").write_text(text)
    guarded = tool(name="look_at_pay", effect="read", approve=True)(lambda: 1)
    async with Engine(find_user, send_mail, guarded) as engine:
        with pytest.raises(ConfigError) as exc_info:
            suite = load_suite([file])
            validate_suite(engine, suite.entries, suite.located_plans, allow_writes=False)
    assert str(exc_info.value).startswith(f"{file}:{location}: ")
    assert expected_message in str(exc_info.value)


def test_json_lines_contain_one_case_each_and_errors_include_the_line_number(tmp_path):
    first = json.dumps({"name": 7, "input": "One\u2028line", "tools": [], "reset": "wipe"}, ensure_ascii=False)
    (file := tmp_path / "smoke.jsonl").write_bytes(f"\ufeff{first}\r\n\r\n".encode())
    (entry,) = load_suite([tmp_path]).entries
    assert (entry.id, entry.case.reset[0].call) == ("smoke/7", "wipe")
    for line in ('{"input": "Two", "tool": []}', '{"input": "Two",'):
        file.write_text(f"{first}\n\n{line}\n")
        with pytest.raises(ConfigError, match=r"smoke\.jsonl:3:"):
            load_suite([file])


def test_case_settings_override_file_settings(tmp_path):
    (tmp_path / "evals.yaml").write_text(
        "family: mail\nreset: wipe\nmock: {a: 1, b: 2}\n"
        "cases: [{input: One, tools: []}, {input: Two, tools: [], family: own, reset: [], mock: {b: 3}}]"
    )
    first_entry, second_entry = load_suite([tmp_path, tmp_path / "evals.yaml"]).entries
    assert (first_entry.id, len(first_entry.case.reset), second_entry.id, second_entry.case.reset) == (
        "mail/One",
        1,
        "own/Two",
        (),
    )
    assert {name: mock({}) for name, mock in second_entry.case.mock.items()} == {"a": 1, "b": 3}
