"""Convert Python functions to tools."""

import inspect
from annotationlib import Format
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import MethodType
from typing import TYPE_CHECKING, Annotated, Any, NotRequired, TypedDict, overload

import docstring_parser
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from toolplait_common.json_schema import Schema

from toolplait.calls.context import Context
from toolplait.calls.source import PublishCallback, ToolSource
from toolplait.calls.threads import SyncHandler
from toolplait.core.errors import ConfigError, ToolError
from toolplait.core.json_codec import encode
from toolplait.core.json_values import build_base64_validator, to_json_value
from toolplait.core.results import Reply
from toolplait.core.tool import Tool
from toolplait.core.tool_settings import Effect, ToolSettings
from toolplait.core.validation import parse_model
from toolplait.sources.hints import TypeHints

if TYPE_CHECKING:
    from toolplait.calls.runtime import CallRuntime

# An annotation can name a missing submodule, subscript a class that is generic only in stubs, or be free text.
_EVALUATION_ERRORS = (NameError, AttributeError, TypeError, SyntaxError)


@dataclass(frozen=True, kw_only=True, eq=False)
class FunctionTool[**P, R](Tool):
    """A tool that remains callable as the original function or method."""

    function: Callable[P, R] = field(repr=False)
    options: Mapping[str, Any] = field(repr=False)

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        return self.function(*arguments, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> FunctionTool[..., R]:
        return self if instance is None else build_function_tool(MethodType(self.function, instance), **self.options)


@overload
def tool[**P, R](function: Callable[P, R], /) -> FunctionTool[P, R]: ...
@overload
def tool[**P, R](
    *, name: str | None = None, description: str | None = None, effect: Effect = "write", **settings: Any
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Convert a function or method, sync or async, to a tool. Use it as `@tool` or `@tool(...)`.

    The input and output schemas come from the type hints, and the description from the docstring.

    Args:
        function: The function to convert.
        **options: `name`, `description`, `effect`, `destructive`, and the keys of `tools:` in the config.

    Returns:
        A tool that is still callable as `function`, or a decorator if `function` is omitted.

    Raises:
        ConfigError: If an option is invalid, a parameter is positional-only, or a type hint has no JSON schema.
    """
    return partial(build_function_tool, **options) if function is None else build_function_tool(function, **options)


class FunctionSource(ToolSource):
    """The single source that holds an engine's Python functions and `Tool` objects."""

    name = "python"

    def __init__(self, tools: Iterable[Tool | Callable[..., Any]]) -> None:
        self._tools = [item if isinstance(item, Tool) else build_function_tool(item) for item in tools]

    async def run_source(self, runtime: CallRuntime, publish: PublishCallback) -> None:
        publish(self._tools)

    def get_dependencies(self, name: str) -> set[str] | None:
        return None if any(tool.name == name and tool.takes_context for tool in self._tools) else set()


class _CompactSchemaGenerator(GenerateJsonSchema):
    """A JSON schema generator that omits field titles and describes bytes as encoded strings."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        """Return False, since a title that repeats the field name only adds tokens."""
        return False

    def encode_default(self, dft: Any) -> Any:
        """Encode a default value, bypassing the serializer that pydantic would build for each primitive."""
        if type(dft) is bytes:
            return to_json_value(dft)
        return dft if dft is None or type(dft) in (int, bool, str) else super().encode_default(dft)

    def bytes_schema(self, schema: Any) -> Schema:
        """Return the schema of encoded bytes.

        Only the validator checks length limits, which count bytes, not characters.
        """
        return {"type": "string", "contentEncoding": "base16" if self._config.ser_json_bytes == "hex" else "base64"}


def build_function_tool[**P, R](function: Callable[P, R], /, **raw_options: Any) -> FunctionTool[P, R]:
    """Build a tool from the signature and docstring of `function`.

    Raise `ConfigError` if `function` cannot be converted.
    """
    if not inspect.isroutine(function):
        raise ConfigError(f"{function!r} is not a function, a Tool or a source.")
    options = dict(raw_options)
    name = options.pop("name", None) or function.__name__
    code = getattr(inspect.unwrap(function), "__code__", None)
    origin = f"{code.co_filename}:{code.co_firstlineno}" if code else name
    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    hints = TypeHints(function)
    try:
        arguments, schema, context_name = _build_arguments(function, hints, origin)
    except _ParameterHintError as error:
        raise ConfigError(
            f'{origin}: the type hints of "{name}" cannot be converted to a JSON schema: {error}'
        ) from None
    schema.pop("title", None)
    for parameter in docstring.params:
        if parameter.description and parameter.arg_name in schema["properties"]:
            schema["properties"][parameter.arg_name].setdefault("description", " ".join(parameter.description.split()))
    return FunctionTool(
        function=function,
        options=raw_options,
        name=name,
        description=options.pop("description", None) or (docstring.description or "").strip(),
        input_schema=schema,
        output_schema=_build_output_schema(hints),
        handler=_build_handler(name, function, arguments, context_name),
        takes_context=context_name is not None,
        effect=options.pop("effect", "write"),
        annotations={"destructiveHint": True} if options.pop("destructive", False) else {},
        settings=parse_model(ToolSettings, options, f"{origin}: @tool") if options else Tool.settings,
        origin=origin,
    )


class _ParameterHintError(Exception):
    """A parameter's type hint cannot be evaluated or converted to a JSON schema."""

    def __init__(self, name: str, error: Exception) -> None:
        reason = str(error).split(". ")[0].partition("\n")[0]
        hint = " Define or import it at run time, not under TYPE_CHECKING." if isinstance(error, NameError) else ""
        super().__init__(f'parameter "{name}": {reason}.{hint}')


def _build_arguments(
    function: Callable[..., Any], hints: TypeHints, origin: str
) -> tuple[TypeAdapter[dict[str, Any]], Schema, str | None]:
    """Return the validator and schema of the parameters of `function`, and the name of its `Context` parameter."""
    fields: dict[str, Any] = {}
    context_name = None
    config = ConfigDict()
    for name, parameter in inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            config["extra"] = "allow"
            continue
        try:
            hint = hints.resolve_hint(name)
        except _EVALUATION_ERRORS as error:
            raise _ParameterHintError(name, error) from None
        if hints.has_class(hint, Context):
            context_name = name
        elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
            raise ConfigError(
                f'{origin}: a tool is called with keyword arguments, so "{name}" cannot be positional only.'
            )
        elif parameter.default is parameter.empty:
            fields[name] = hint
        else:
            default = parameter.default
            info = default if isinstance(default, FieldInfo) else FieldInfo(default=default)
            annotated_hint = Annotated[hint, info]  # type: ignore[valid-type]
            fields[name] = annotated_hint if info.is_required() else NotRequired[annotated_hint]
    try:
        return *_compile_fields(fields, config), context_name
    except NameError, PydanticUserError:
        # pydantic's error does not name the field.
        for name, hint in fields.items():
            try:
                _compile_fields({name: hint}, config)
            except (NameError, PydanticUserError) as error:
                raise _ParameterHintError(name, error) from None
        raise


def _compile_fields(fields: dict[str, Any], config: ConfigDict) -> tuple[TypeAdapter[dict[str, Any]], Schema]:
    """Return the validator and schema for `fields`. Uses a `TypedDict`, which unlike a model accepts any field name."""
    create_typed_dict: Any = TypedDict
    adapter: TypeAdapter[dict[str, Any]] = TypeAdapter(with_config(config)(create_typed_dict("Arguments", fields)))
    if not adapter.pydantic_complete:
        # Raises a NameError with the undefined name, which the error of `json_schema` omits.
        adapter.rebuild()
    return adapter, adapter.json_schema(schema_generator=_CompactSchemaGenerator)


def _build_output_schema(hints: TypeHints) -> Schema | None:
    try:
        hint = hints.resolve_hint("return")
    except _EVALUATION_ERRORS:
        # The output schema is optional, so the return type may be imported under TYPE_CHECKING.
        return None
    if hint is Any or hints.has_class(hint, Reply):
        return None
    # Failures are not cached: a model with a forward reference may be complete when the next tool is built.
    with suppress(NameError, PydanticUserError):
        try:
            return deepcopy(_generate_result_schema(hint))
        except TypeError:
            # A hint that cannot be hashed.
            return _generate_result_schema.__wrapped__(hint)
    # The result may still be serializable as JSON, but its schema is unknown.
    return None


@lru_cache(maxsize=256)
def _generate_result_schema(hint: Any) -> Schema:
    return TypeAdapter(hint).json_schema(mode="serialization", schema_generator=_CompactSchemaGenerator)


def _build_handler(
    name: str, function: Callable[..., Any], arguments: TypeAdapter[dict[str, Any]], context_name: str | None
) -> Callable[..., Awaitable[Any]]:
    validator = build_base64_validator(arguments.core_schema) or arguments.validator
    convert = validator.validate_python
    is_async = inspect.iscoroutinefunction(function)

    def validate_arguments_as_json(values: dict[str, Any]) -> dict[str, Any]:
        """Validate `values` in JSON mode, which is slower but is the only mode in which a strict model accepts a string
        for a date or enum.
        """
        try:
            keywords: dict[str, Any] = validator.validate_json(encode(values))
        except ValidationError as error:
            # Rules that a JSON schema cannot state, such as a model's own validators.
            details = "; ".join(
                f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()[:8]
            )
            message = f"Invalid arguments for {name}: {details}"
            raise ToolError(message, code="invalid_arguments", sent=False) from None
        return keywords

    def call_function(values: dict[str, Any], context: Context | None = None) -> Any:
        try:
            keywords = convert(values)
        except ValidationError:
            keywords = validate_arguments_as_json(values)
        if context_name is not None:
            keywords[context_name] = context
        return function(**keywords) if is_async else partial(function, **keywords)

    return call_function if is_async else SyncHandler(call_function)
