"""Colliding keys, non-finite numbers and SQL quoting in expressions."""

import json
import sqlite3
from contextlib import closing

import pytest
from toolplait import ConfigError, Engine, Workflows, tool
from toolplait_workflows.expressions import ExpressionError, compile_expression


def evaluate_expression(source, **values):
    return compile_expression(source, values)(**values)


@pytest.mark.parametrize(
    "source",
    [
        "count_by([2, '2'])",
        "group_by([{'k': None}, {'k': 'null'}], 'k')",
        "index_by([{'k': 1.5}, {'k': '1.5'}], 'k')",
        "dict([[True, 1], ['true', 2]])",
        "{k: 0 for k in ['7', 7]}",
        "{7: 'a', '7': 'b'}",
        "{**{7: 'a'}, '7': 'b'}",
        "{7: 'a'} | {'7': 'b'}",
    ],
)
def test_colliding_keys_are_an_error(source):
    with pytest.raises(ExpressionError, match="same key in JSON"):
        evaluate_expression(source)


def test_distinct_keys_of_mixed_types_are_preserved():
    assert evaluate_expression("{1: 'a', '2': 'b', None: 'c', **{1: 'd'}}") == {1: "d", "2": "b", "null": "c"}


@pytest.mark.parametrize(
    "source", ["float('nan')", "1e308 * 10", "1e999", "sum([1e308, 1e308])", "json('[1e999]')", "json('NaN')"]
)
def test_non_finite_numbers_are_an_error(source):
    with pytest.raises(ValueError, match=r"JSON|json"):
        evaluate_expression(source)


@pytest.mark.parametrize("value", ["O'Brien", 'a "b"', "C:\\new\\", "x\ny", "'; --", "", "é", 3, -2.5, None, True])
def test_sql_quote_round_trips(value):
    with closing(sqlite3.connect(":memory:")) as database:
        assert database.execute(f"SELECT {evaluate_expression('sql_quote(value)', value=value)}").fetchone() == (value,)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("sql_quote(['a', 1, None])", "('a', 1, NULL)"),
        ("f'5-{sql_quote(-1)}'", "5-(-1)"),
        (r"sql_quote('a\\', 'mysql')", r"'a\\'"),
        ("sql_identifier('a\"b')", '"a""b"'),
        ("sql_identifier('a`b', dialect='mysql')", "`a``b`"),
    ],
)
def test_sql_literals_and_identifiers(source, expected):
    assert evaluate_expression(source) == expected


@pytest.mark.parametrize(
    "source",
    [
        r"sql_quote('\0')",
        "sql_quote([])",
        "sql_quote({})",
        "sql_quote([[1]])",
        "sql_quote(1, 'x')",
        "sql_identifier('')",
    ],
)
def test_values_with_no_sql_form_are_an_error(source):
    with pytest.raises(ExpressionError):
        evaluate_expression(source)


@tool(effect="read")
def run_query(query: str = "", sql: str = "", jql: str = "") -> str:
    return query or sql or jql


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ('query: =f"SELECT * FROM users WHERE name = {quote(name)}"', "use sql_quote"),
        ('query: ="delete from users where name = " + quote(name)', "use sql_quote"),
        ('query: =f"UPDATE {name} SET a = {quote(name)}"', "use sql_quote"),
        ('sql: =f"name = {quote(name)}"', "use sql_quote"),
        ('jql: =f"project = {sql_quote(name)}"', "use quote"),
        ('query: =f"is:open label:{sql_quote(name)}"', "use quote"),
        ('query: =f"SELECT {sql_quote(quote(name))}"', None),
        ('query: =f"project = {quote(name)} ORDER BY key"', None),
    ],
)
async def test_check_reports_the_wrong_quoting_function(tmp_path, argument, expected):
    workflow = f"input: {{name: string}}\nsteps:\n  rows:\n    call: run_query\n    with:\n      {argument}\n"
    (tmp_path / "find.yaml").write_text(workflow)
    try:
        async with Engine(run_query, Workflows(tmp_path)) as engine:
            problems = " ".join(problem.message for problem in engine.problems)
    except ConfigError as error:
        problems = str(error)
    assert expected in problems if expected else not problems


async def collect_problems(directory, steps):
    (directory / "find.json").write_text(json.dumps({"input": {"name": "string"}, "steps": steps}, indent=1))
    try:
        async with Engine(run_query, Workflows(directory)) as engine:
            return " ".join(problem.message for problem in engine.problems)
    except ConfigError as error:
        return str(error)


QUOTED = {"value": "=quote(name)"}
BOTH_QUOTED = {"value": {"search": "=quote(name)", "literal": "=sql_quote(name)"}}


@pytest.mark.parametrize(
    ("step", "reference", "is_reported"),
    [
        (QUOTED, "q", True),
        (QUOTED, "q.strip()", True),
        (QUOTED, "sql_quote(q)", False),
        (QUOTED, "len(q)", False),
        (QUOTED, "1 if q else 2", False),
        ({"value": "=f'a = {quote(name)}'"}, "q", True),
        ({"steps": {"first_step": QUOTED, "second_step": {"value": "=first_step"}}}, "q", True),
        ({"steps": {"first_step": QUOTED}, "output": {"field": "=first_step"}}, "q.field", True),
        ({"if": "=name == 'a'", "value": "1", "else": "=quote(name)"}, "q", True),
        ({"if": "=name == 'a'", "value": "1", "otherwise": QUOTED}, "q", True),
        ({"for": "item in [quote(name)]", "value": "=item"}, "','.join(x for x in q)", True),
        ({"call": "run_query", "keep": "=quote(result)"}, "q", True),
        ({"call": "run_query", "with": {"jql": "=quote(name)"}}, "q", False),
        (BOTH_QUOTED, "q.search", True),
        (BOTH_QUOTED, "q.literal", False),
        (BOTH_QUOTED, "q.get('literal')", False),
        ({"value": "={'a': quote(name), 'b': sql_quote(name)}"}, "q['b']", False),
    ],
)
async def test_check_traces_quoting_through_steps(tmp_path, step, reference, is_reported):
    query = {"call": "run_query", "with": {"query": f'=f"select * from t where a = {{{reference}}}"'}}
    problems = await collect_problems(tmp_path, {"q": step, "rows": query})
    assert "use sql_quote" in problems if is_reported else not problems


async def test_check_traces_sql_quoting_into_a_search_query(tmp_path):
    steps = {"q": {"value": "=sql_quote(name)"}, "rows": {"call": "run_query", "with": {"jql": "=q"}}}
    assert "use quote() for JQL" in await collect_problems(tmp_path, steps)


async def test_check_reports_each_quoting_call_once(tmp_path):
    steps = {"q": {"value": "=f'select {quote(name)}'"}, "rows": {"call": "run_query", "with": {"sql": "=q"}}}
    assert (await collect_problems(tmp_path, steps)).count("use sql_quote") == 1
