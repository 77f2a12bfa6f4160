"""Validate a suite against the catalog before it runs, so that a misspelt name is not scored as a model error."""

from collections.abc import Iterable, Iterator, Sequence

from toolplait_common.json_schema.traversal import collect_applicable_schemas
from toolplait_common.suggestions import format_suggestion

from toolplait.core.errors import ConfigError
from toolplait.core.validation import KeyPath
from toolplait.engine.engine import Engine, get_runtime
from toolplait.evals.cases import EvalCase
from toolplait.evals.plans.plan_schema import TaskPlan
from toolplait.evals.suite import Locator, SuiteEntry
from toolplait.evals.tool_resolution import find_matching_tools, resolve_leaf_tools
from toolplait.evals.write_policy import get_write_policy_error

type ValidationErrors = Iterator[tuple[KeyPath, str]]
_MAX_ERRORS = 20


def validate_suite(
    engine: Engine, entries: Sequence[SuiteEntry], plans: Iterable[tuple[TaskPlan, Locator]], allow_writes: bool
) -> None:
    """Raise `ConfigError` if `entries` or `plans` is invalid, with one line per distinct error and the location of its
    first occurrence.
    """
    errors = [
        (entry.locate(path), message) for entry in entries for path, message in _validate_case(engine, entry.case)
    ]
    errors += [(locate(path), message) for plan, locate in plans for path, message in _validate_plan(engine, plan)]
    errors = errors or [
        (entry.locate(("tools",)), message)
        for entry in entries
        if (message := _find_rejected_write(engine, entry.case, allow_writes))
    ]
    locations: dict[str, list[str]] = {}
    for location, message in dict.fromkeys(errors):
        locations.setdefault(message, []).append(location)
    lines = [
        f"{first}: {message}" + f" ({len(other_locations)} more like this)" * bool(other_locations)
        for message, (first, *other_locations) in locations.items()
    ]
    if lines:
        raise ConfigError("\n".join(lines[:_MAX_ERRORS]))


def _find_rejected_write(engine: Engine, case: EvalCase, allow_writes: bool) -> str | None:
    entries = (
        get_runtime(engine).catalog.entries.get(name)
        for name in sorted(resolve_leaf_tools(get_runtime(engine), case.expected_tools, excluded=case.mock))
    )
    writes = (entry.tool for entry in entries if entry and not entry.is_read and not entry.is_composite)
    return next(
        filter(None, (get_write_policy_error(get_runtime(engine), case, tool, allow_writes) for tool in writes)), None
    )


def _validate_case(engine: Engine, case: EvalCase) -> ValidationErrors:
    entries = get_runtime(engine).catalog.entries
    for index, name in enumerate(case.tools or ()):
        yield from _validate_call(engine, ("tools", index), name)
    for name, matchers in case.arguments.items():
        yield from _validate_call(
            engine, ("arguments", name), name, [key for matcher in matchers for key in matcher.raw]
        )
    for name in case.expected_tools if case.approve is None else ():
        if name in entries and entries[name].settings.approve and name not in case.mock:
            yield (), f"{name} requires approval. Set the response in the case: `approve: true` or `approve: false`"
    for key, patterns in (("may_call", case.may_call), ("never", case.never)):
        for index, pattern in enumerate(patterns):
            if not find_matching_tools(get_runtime(engine), pattern):
                yield from _validate_call(engine, (key, index), pattern)
    for index, call_spec in enumerate(case.reset):
        yield from _validate_call(engine, ("reset", index), call_spec.call, call_spec.with_)
    for name in case.mock:
        yield from _validate_call(engine, ("mock", name), name)
    for index, check in enumerate(case.state):
        yield from _validate_call(engine, ("state", index), check.call, check.with_)
        if check.call in entries and not entries[check.call].is_read:
            hint = f"If it changes nothing, set `tools: {{{check.call}: {{effect: read}}}}` in the config."
            yield ("state", index), f"the state is checked with reads, and {check.call} is not one. {hint}"


def _validate_plan(engine: Engine, plan: TaskPlan) -> ValidationErrors:
    for name, step in plan.steps.items():
        if step.call is not None:
            yield from _validate_call(engine, ("steps", name, "call"), step.call, step.with_)
    if plan.workflow is not None:
        yield from _validate_call(engine, ("workflow", "call"), plan.workflow.call, plan.workflow.with_)


def _describe_missing_tool(engine: Engine, name: str) -> str:
    """Return why the tool `name` is missing. All tools of an unavailable source share one message."""
    problem = get_runtime(engine).catalog.find_problem(name)
    source_error = problem.message if problem is not None and problem.tool is None else None
    return (
        source_error
        or get_runtime(engine).catalog.build_missing_tool_error(name, get_runtime(engine).catalog.entries).message
    )


def _validate_call(engine: Engine, path: KeyPath, name: str, arguments: Iterable[str] = ()) -> ValidationErrors:
    entry = get_runtime(engine).catalog.entries.get(name)
    if entry is None:
        yield (
            path,
            get_runtime(engine).catalog.get_view(
                ("missing from evals", name), lambda: _describe_missing_tool(engine, name)
            ),
        )
        return
    schema = entry.tool.input_schema
    # Only a schema that lists all its arguments under `properties` can show that a name is invalid.
    if (
        schema.get("additionalProperties")
        or schema.get("patternProperties")
        or len(collect_applicable_schemas(schema)) > 1
    ):
        return
    properties = schema.get("properties", {})
    for argument in arguments:
        if argument not in properties:
            hint = format_suggestion(argument, properties) or f"; it accepts {', '.join(properties) or 'none'}"
            yield path, f'{name} has no argument "{argument}"{hint}'
