"""Infer the result types of tools from observed calls."""

import re
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from toolplait_sandbox.stubs import collect_parameters, format_schema_annotation
from toolplait_sandbox.type_inference import InferredType, TypeInferrer, extract_tokens

from toolplait.calls.context import Context
from toolplait.calls.run import Caller
from toolplait.core.results import Result
from toolplait.core.tool import Tool

# The number of results sampled per tool. An empty list carries little type information, so it has a lower weight.
_SAMPLE_COUNT = 4.0
_EMPTY_RESULT_WEIGHT = 0.125
_SMALL_RESULT_SIZE = 200
_MAX_INFERENCE_STATES = 20_000
_IMPRECISE_TYPE = re.compile(r"(?:^|[ \[])(?:Any|dict|list)(?:$|[,\]} ])")


@dataclass(slots=True)
class _InferenceState:
    """The inferred result type of one tool, and the number of samples still to collect."""

    tool: Tool
    remaining_samples: float
    inferred_type: InferredType = field(default_factory=InferredType)


class ResultTypeObserver:
    """A call observer that infers result types. After sampling is complete, a call costs one dictionary lookup.

    Types are stored per caller, because a key that holds data cannot always be distinguished from a field name.
    """

    def __init__(self) -> None:
        self._states: OrderedDict[tuple[str, str], _InferenceState] = OrderedDict()

    def started(self, call: Context) -> None:
        pass

    def finished(self, call: Context, result: Result | None) -> None:
        if result is None or result.error is not None:
            return
        key = call.caller.id, call.name
        tool, state = call.entry.tool, self._states.get(key)
        if state is None or state.tool is not tool:
            needs_inference = (
                tool.kind in ("tool", "workflow") and not tool.builtin and not _has_declared_result_type(tool)
            )
            state = self._states[key] = _InferenceState(tool, _SAMPLE_COUNT if needs_inference else 0)
            if len(self._states) > _MAX_INFERENCE_STATES:
                self._states.popitem(last=False)
        # A mocked result is no evidence of the tool's result type.
        if state.remaining_samples > 0 and call.run.interceptor is None:
            json = result.json
            state.remaining_samples -= _EMPTY_RESULT_WEIGHT if len(json) < _SMALL_RESULT_SIZE and b"[]" in json else 1
            vocabulary = extract_tokens(" ".join([tool.name, *collect_parameters(tool.input_schema)[0]]))
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                TypeInferrer(vocabulary, set(_iter_strings(call.arguments))).update_type(
                    state.inferred_type, json.lstrip()
                )

    def get_annotation(self, tool: Tool, caller: Caller) -> str | None:
        state = self._states.get((caller.id, tool.name))
        return state.inferred_type.format_annotation() if state is not None and state.inferred_type.seen else None


def _has_declared_result_type(tool: Tool) -> bool:
    """Return whether `tool` declares a precise result type.

    A bare `dict` is imprecise, as is `str`, since upstreams send JSON as strings.
    """
    declared = format_schema_annotation(tool.output_schema) if tool.output_schema else "Any"
    return declared.removesuffix(" | None") != "str" and not _IMPRECISE_TYPE.search(declared)


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)
