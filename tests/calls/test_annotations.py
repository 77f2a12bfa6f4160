"""Tools whose annotations are deferred, quoted or aliased, or use names imported under TYPE_CHECKING."""

import importlib.util
import sys

import pytest
from toolplait import ConfigError, Engine, tool

HEADER = """
from functools import wraps
from typing import TYPE_CHECKING, Annotated
if TYPE_CHECKING:
    from decimal import Decimal
    import toolplait
    from toolplait import Context
import xml
from toolplait import Context as RuntimeContext, Reply
type Year = int
type Tree = list[Tree] | int
type Price = Decimal
type ContextAlias = RuntimeContext
type DeferredContextAlias = Context | None
type ReplyAlias = Reply

def wrap_function(function):
    @wraps(function)
    def wrapper(**keywords):
        return function(**keywords)
    return wrapper
"""


@pytest.fixture(params=["deferred", "quoted", "future", "wrapped"])
def define_tool(request, tmp_path, monkeypatch):
    def load_tool(parameter_hint, return_hint, body="value"):
        if request.param == "quoted":
            parameter_hint, return_hint = repr(parameter_hint), repr(return_hint)
        future_import = "from __future__ import annotations" if request.param == "future" else ""
        decorator = "@wrap_function" if request.param == "wrapped" else ""
        definition = f"def get_value(value: {parameter_hint}) -> {return_hint}: return {body}"
        path = tmp_path / "tools.py"
        path.write_text("\n".join([future_import, HEADER, decorator, definition]))
        spec = importlib.util.spec_from_file_location("annotated_tools", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, spec.name, module)
        spec.loader.exec_module(module)
        return tool(module.get_value)

    return load_tool


@pytest.mark.parametrize(
    "hint", ["Decimal", "list[Decimal]", "Decimal | None", "Price", "xml.missing.Node", "ReplyAlias"]
)
async def test_an_unresolvable_return_annotation_produces_no_output_schema(define_tool, hint):
    function = define_tool("int", hint)
    assert function.output_schema is None
    assert function.input_schema["properties"] == {"value": {"type": "integer"}}
    async with Engine(function) as engine:
        assert (await engine.call("get_value", {"value": 3})).unwrap() == 3


@pytest.mark.parametrize("hint", ["Decimal", "list[Decimal]", "Decimal | None", "Price", "xml.missing.Node"])
def test_an_unresolvable_parameter_annotation_names_the_parameter(define_tool, hint):
    with pytest.raises(ConfigError, match=r'tools\.py:\d+: .*"get_value".*parameter "value": .*(Decimal|missing)'):
        define_tool(hint, "int")


@pytest.mark.parametrize(
    "hint",
    [
        "Context",
        "Context | None",
        "toolplait.Context",
        "Annotated[Context | None, 1]",
        "RuntimeContext",
        "ContextAlias",
        "ContextAlias | None",
        "DeferredContextAlias",
    ],
)
async def test_a_context_parameter_is_injected(define_tool, hint):
    function = define_tool(hint, "bool", "isinstance(value, RuntimeContext)")
    assert function.input_schema["properties"] == {}
    async with Engine(function) as engine:
        assert (await engine.call("get_value")).unwrap() is True


@pytest.mark.parametrize("hint", ["Year", "Tree"])
async def test_a_type_alias_is_validated(define_tool, hint):
    function = define_tool(hint, hint)
    assert function.output_schema is not None
    async with Engine(function) as engine:
        assert (await engine.call("get_value", {"value": 3})).unwrap() == 3
        assert (await engine.call("get_value", {"value": "text"})).error.code == "invalid_arguments"


def test_another_class_named_context_is_an_ordinary_parameter():
    type Context = str

    def get_value(value: Context): ...

    assert not tool(get_value).takes_context


@pytest.mark.skipif(sys.version_info < (3, 15), reason="frozendict is new in Python 3.15")
@pytest.mark.parametrize("hint", ["frozendict", "frozendict[str, list]", "dict"])
async def test_a_tool_may_return_a_frozendict(define_tool, hint):
    function = define_tool("int", hint, "frozendict(rows=[frozendict(id=value)])")
    async with Engine(function) as engine:
        result = await engine.call("get_value", {"value": 3})
    assert result.json == b'{"rows":[{"id":3}]}'
    assert type(result.unwrap()) is dict
