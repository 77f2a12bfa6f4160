"""Generate api.md from the docstrings of the public API. Run it with `make api-docs`."""

import inspect
import pkgutil
from annotationlib import Format
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import docstring_parser
import toolplait

OUTPUT_PATH = Path(__file__).with_name("api.md")
# Public names that are not exported from `toolplait`.
_SUBMODULE_NAMES = {
    "toolplait.agent.run_result": ["AgentRun", "TaskUsage"],
    "toolplait.agent.events": ["TurnStarted", "TextArrived", "TurnEnded", "CallsAnswered"],
    "toolplait.agent.model": [
        "Model",
        "ModelError",
        "ToolCall",
        "Turn",
        "TokenCounts",
        "CostEstimate",
        "Transcript",
        "Prompt",
        "ToolResult",
    ],
    "toolplait.agent.schemas": ["function_schemas"],
    "toolplait.lint.review": ["lint"],
    "toolplait.distill.runs": ["distill_runs"],
}
# The supported members of each class. Other members without an underscore serve toolplait's own packages.
_PUBLIC_MEMBERS = {
    "Agent": ["run", "conversation"],
    "AgentRun": ["ok"],
    "Context": ["call", "ask", "progress", "caller", "key"],
    "Engine": ["from_config", "call", "resume", "answer", "search", "tools", "problems", "store"],
    "HTTPApp": ["lifespan"],
    "Model": ["respond", "quote"],
    "Result": ["ok", "value", "text", "blocks", "unwrap", "to_dict"],
}
# toolplait constructs these, so their constructors are not API.
_NOT_CONSTRUCTED = {"AgentRun", "Approval", "Context", "Result"}
_HEADER = """# API reference

Import these names from `toolplait`, unless an entry shows another module. For a first example, see
[Embedding](embedding.md). This page is generated from the docstrings by `make api-docs`.
"""


def build_reference() -> str:
    """Return the Markdown of the reference. Raise `ValueError` if a public name has no docstring."""
    sections = [_HEADER]
    for module_name, names in {"toolplait": sorted(toolplait.__all__, key=str.lower), **_SUBMODULE_NAMES}.items():
        for name in names:
            value = pkgutil.resolve_name(f"{module_name}:{name}")
            sections.append(f"## `{name}`\n")
            if module_name != "toolplait":
                sections.append(f"In `{module_name}`.\n")
            sections += _describe_object(name, value)
            for member_name in _PUBLIC_MEMBERS.get(name, ()):
                sections.append(f"### `{name}.{member_name}`\n")
                member = inspect.getattr_static(value, member_name)
                is_property = isinstance(member, property | cached_property)
                sections += _describe_object(member_name, member if is_property else getattr(value, member_name))
    return "\n".join(sections)


def _describe_object(name: str, value: Any) -> Iterator[str]:
    if not value.__doc__ or value.__doc__.startswith(f"{name}("):
        raise ValueError(f"{name} is public, but has no docstring.")
    if callable(value) and name not in _NOT_CONSTRUCTED and (signature := _format_signature(name, value)):
        yield f'```python title="signature"\n{signature}\n```\n'
    docstring = docstring_parser.parse(inspect.cleandoc(value.__doc__), docstring_parser.DocstringStyle.GOOGLE)
    yield f"{(docstring.description or '').strip()}\n"
    for title, kind in (("parameter", "param"), ("attribute", "attribute")):
        rows = [item for item in docstring.params if item.args[0] == kind]
        if rows:
            lines = (f"| `{row.arg_name}` | {_format_cell(row.description)} |\n" for row in rows)
            yield f"| {title} | description |\n|---|---|\n{''.join(lines)}"
    if docstring.returns:
        yield f"**Returns:** {_format_cell(docstring.returns.description)}\n"
    for error in docstring.raises:
        yield f"**Raises** `{error.type_name}`: {_format_cell(error.description)}\n"


def _format_signature(name: str, value: Any) -> str | None:
    try:
        signature = inspect.signature(value, annotation_format=Format.STRING)
    except ValueError:
        # An exception class with the built-in constructor.
        return None
    parameters = [
        _abbreviate_default(parameter) for parameter in signature.parameters.values() if parameter.name != "self"
    ]
    signature = signature.replace(parameters=parameters)
    if inspect.isclass(value):
        signature = signature.replace(return_annotation=signature.empty)
    prefix = "class" if inspect.isclass(value) else "async def" if inspect.iscoroutinefunction(value) else "def"
    text = signature.format(max_width=90, quote_annotation_strings=False)
    return f"{prefix} {name}{text.replace('Ellipsis', '...')}"


def _abbreviate_default(parameter: inspect.Parameter) -> inspect.Parameter:
    """Replace a default that is an object, whose representation is long and says little."""
    is_literal = parameter.default is parameter.empty or isinstance(parameter.default, str | int | float | tuple | None)
    return parameter if is_literal else parameter.replace(default=...)


def _format_cell(text: str | None) -> str:
    return " ".join((text or "").split()).replace("|", "\\|")


if __name__ == "__main__":
    OUTPUT_PATH.write_text(build_reference(), encoding="utf-8")
