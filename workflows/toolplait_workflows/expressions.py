"""Compile and evaluate expressions: an allow-listed subset of Python over JSON values."""

import ast
import math
import warnings
from collections.abc import Callable, Iterable, Set
from functools import cache
from time import monotonic
from typing import Any, Protocol

import anyio
from anyio.lowlevel import RunVar
from toolplait_common.suggestions import format_suggestion

from toolplait_workflows.language.compiler import (
    CONTEXT_FACTORY_SLOT,
    RUNTIME,
    ExpressionTranslator,
    NameResolver,
    PreludeRequirement,
    ScopeVariable,
)
from toolplait_workflows.language.dates import EvaluationContext
from toolplait_workflows.language.operators import replace_omit_with_null
from toolplait_workflows.language.resource_limits import METER, EvaluationInterruptedError, LimitError, ResourceMeter
from toolplait_workflows.language.resource_limits import ExpressionError as ExpressionError
from toolplait_workflows.language.syntax import CompileError as CompileError
from toolplait_workflows.language.syntax import parse_expression
from toolplait_workflows.limits import DEFAULT_LIMITS, WorkflowLimits
from toolplait_workflows.taint import TAINT, SecretRegistry, TaintTracker, instrument_code, instrument_runtime

type Scope = dict[str, Any]
type Evaluator = Callable[[Scope], Any]

_FUNCTION_TEMPLATE = """\
def evaluate(scope):
    try:
        {prelude}return {code}
    except FAILURES as error:
        raise convert_error(error) from None
"""
_PRELUDE = {"meter": "meter = METER.get(); ", "moment": "moment = scope[CONTEXT_FACTORY_SLOT](); "}
_EVALUATION_ERRORS = (TypeError, ValueError, LookupError, ArithmeticError, RecursionError, MemoryError)
# More threads would be no faster because of the GIL, and each can use a large amount of memory.
_MAX_THREADS = 4
_THREAD_LIMITER: RunVar[anyio.CapacityLimiter] = RunVar("expression threads")
_NEGLIGIBLE_SECONDS = 0.001


class EvaluationCaller(Protocol):
    """The interface of the run that evaluates an expression."""

    @property
    def secrets(self) -> SecretRegistry: ...

    @property
    def expression_timeout(self) -> float:
        """The seconds until the deadline."""


class ExpressionTimeoutError(ExpressionError):
    """The run's deadline expired during the evaluation of an expression."""

    def __init__(self) -> None:
        super().__init__("The timeout expired while an expression was being evaluated.")


def _convert_error(error: Exception) -> ExpressionError:
    if isinstance(error, ExpressionError):
        return error
    if isinstance(error, RecursionError | MemoryError | OverflowError):
        return LimitError("a value is too large, or nested too deeply")
    return ExpressionError(str(error)[:300].replace("'NoneType'", "null"))


_GLOBALS = RUNTIME | {
    "FAILURES": _EVALUATION_ERRORS,
    "convert_error": _convert_error,
    "CONTEXT_FACTORY_SLOT": CONTEXT_FACTORY_SLOT,
}


class TranslatedExpression:
    """The Python source generated for an expression tree. The constructor raises `CompileError`."""

    __slots__ = ("code", "may_omit", "prelude")

    def __init__(self, tree: ast.expr, resolve: NameResolver) -> None:
        translator = ExpressionTranslator(resolve)
        code = translator.translate_node(tree, may_omit=True)
        if translator.errors:
            raise CompileError(*translator.errors)
        self.code = f"check_value_size({code})" if translator.needs_size_check else code
        self.may_omit = translator.omission_count > 0
        # The variables that must be initialized before the code runs.
        self.prelude = translator.prelude


class CompiledExpression:
    """A compiled expression. Evaluation never mutates the scope's values, and raises `ExpressionError` on failure."""

    __slots__ = ("_build_instrumented", "_function", "_limits", "_prelude")

    def __init__(
        self,
        function: Evaluator,
        prelude: Set[PreludeRequirement],
        limits: WorkflowLimits,
        build_instrumented: Callable[[], Evaluator] | None = None,
    ) -> None:
        self._function = function
        self._prelude = prelude
        self._limits = limits
        self._build_instrumented = build_instrumented

    def __call__(self, scope: Scope) -> Any:
        """Evaluate the expression in the current thread, blocking until it finishes."""
        return (
            self._evaluate_function_with_meter(self._function, scope, ResourceMeter(self._limits))
            if self._prelude
            else self._function(scope)
        )

    async def evaluate_async(self, scope: Scope, caller: EvaluationCaller | None = None) -> Any:
        """Evaluate the expression inline, restarting in a worker thread if evaluation would block the event loop."""
        function = self._function
        if caller is not None and caller.secrets.values and self._build_instrumented is not None:
            return await self._evaluate_function_with_taint(self._build_instrumented(), scope, caller)
        if not self._prelude:
            return function(scope)
        if "moment" in self._prelude:
            scope = scope | {CONTEXT_FACTORY_SLOT: scope[CONTEXT_FACTORY_SLOT]().copy_initial_state}
        try:
            return self._evaluate_function_inline(function, scope, caller)
        except EvaluationInterruptedError:
            pass
        return await self._evaluate_function_in_thread(function, scope, caller)

    async def _evaluate_function_with_taint(self, function: Evaluator, scope: Scope, caller: EvaluationCaller) -> Any:
        if "moment" in self._prelude:
            scope = scope | {CONTEXT_FACTORY_SLOT: scope[CONTEXT_FACTORY_SLOT]().copy_initial_state}
        secrets = caller.secrets
        token = TAINT.set(taint := TaintTracker(secrets.values, secrets.credentials))
        try:
            try:
                value = self._evaluate_function_inline(function, scope, caller)
            except EvaluationInterruptedError:
                # Other tasks may add secrets while the thread iterates over them.
                TAINT.set(taint := TaintTracker(frozenset(secrets.values), frozenset(secrets.credentials)))
                value = await self._evaluate_function_in_thread(function, scope, caller)
        except ExpressionTimeoutError:
            raise
        except ExpressionError:
            taint.register_intermediates(secrets)
            raise
        finally:
            TAINT.reset(token)
        taint.register_result(secrets, value)
        return value

    def _evaluate_function_inline(self, function: Evaluator, scope: Scope, caller: EvaluationCaller | None) -> Any:
        started = monotonic()
        value = self._evaluate_function_with_meter(function, scope, ResourceMeter(self._limits, inline=True))
        elapsed = monotonic() - started
        # Raise only if the deadline expired during this evaluation: a write that finished late still produces its
        # output.
        if elapsed > _NEGLIGIBLE_SECONDS and caller is not None and -elapsed < caller.expression_timeout <= 0:
            raise ExpressionTimeoutError
        return value

    async def _evaluate_function_in_thread(
        self, function: Evaluator, scope: Scope, caller: EvaluationCaller | None
    ) -> Any:
        if (limiter := _THREAD_LIMITER.get(None)) is None:
            _THREAD_LIMITER.set(limiter := anyio.CapacityLimiter(_MAX_THREADS))
        # Loop, because the run's clock pauses while it waits for a user, which postpones the deadline.
        while (timeout := math.inf if caller is None else caller.expression_timeout) > 0:
            meter = ResourceMeter(self._limits)
            try:
                with anyio.move_on_after(timeout):
                    outcome = await anyio.to_thread.run_sync(
                        self._capture_outcome, function, scope, meter, abandon_on_cancel=True, limiter=limiter
                    )
                    if isinstance(outcome, Exception):
                        raise outcome
                    return outcome
            finally:
                meter.abandoned = True
        raise ExpressionTimeoutError

    def _capture_outcome(self, function: Evaluator, scope: Scope, meter: ResourceMeter) -> Any:
        """Return the value or the exception, since asyncio logs an exception that an abandoned thread raises."""
        try:
            return self._evaluate_function_with_meter(function, scope, meter)
        except Exception as error:
            return error

    def _evaluate_function_with_meter(self, function: Evaluator, scope: Scope, meter: ResourceMeter) -> Any:
        token = METER.set(meter)
        try:
            return function(scope)
        finally:
            METER.reset(token)


def build_function(
    code: str, prelude: Set[PreludeRequirement], constants: dict[str, Any], limits: WorkflowLimits = DEFAULT_LIMITS
) -> CompiledExpression:
    """Compile `code`, assembled from `TranslatedExpression` sources, into one function with `constants` as globals."""

    @cache
    def build_instrumented_evaluator() -> Evaluator:
        try:
            return _compile_function(instrument_code(code), prelude, _get_instrumented_globals() | constants)
        except CompileError, RecursionError:
            raise LimitError("the expression is nested too deeply") from None

    function = _compile_function(code, prelude, _GLOBALS | constants if constants else _GLOBALS)
    return CompiledExpression(function, prelude, limits, build_instrumented_evaluator)


@cache
def _get_instrumented_globals() -> dict[str, Any]:
    return instrument_runtime(_GLOBALS)


def _compile_function(code: str, prelude: Set[PreludeRequirement], namespace: dict[str, Any]) -> Evaluator:
    source = _FUNCTION_TEMPLATE.format(prelude="".join(_PRELUDE[need] for need in prelude), code=code)
    try:
        # Python warns about code such as `1[2:]`, which raises a proper error at run time.
        with warnings.catch_warnings(action="ignore"):
            compiled = compile(source, "<expression>", "exec")
    except SyntaxError, RecursionError, MemoryError:
        raise CompileError(("limit", "the expression is nested too deeply", None)) from None
    local_namespace: dict[str, Callable[[Scope], Any]] = {}
    exec(compiled, namespace, local_namespace)
    return local_namespace["evaluate"]


class StandaloneExpression:
    """A `CompiledExpression` for use outside a workflow, with variables passed as keyword arguments."""

    def __init__(self, compiled: CompiledExpression) -> None:
        self._compiled = compiled

    def __call__(self, /, **values: Any) -> Any:
        return replace_omit_with_null(
            self._compiled({CONTEXT_FACTORY_SLOT: EvaluationContext.from_current_time, **values})
        )

    async def evaluate_async(self, /, **values: Any) -> Any:
        return replace_omit_with_null(
            await self._compiled.evaluate_async({CONTEXT_FACTORY_SLOT: EvaluationContext.from_current_time, **values})
        )


def compile_expression(
    source: str, names: Iterable[str], limits: WorkflowLimits = DEFAULT_LIMITS
) -> StandaloneExpression:
    """Compile `source`, which has no leading `=`, with `names` as its variables.

    Compilation raises `CompileError` and evaluation raises `ExpressionError`. Both are subclasses of `ValueError`.
    """
    variable_names = list(names)

    def resolve_name(node: ast.Name) -> ScopeVariable:
        if node.id not in variable_names:
            hint = (
                format_suggestion(node.id, variable_names)
                or f"; the names here are {', '.join(variable_names) or 'none'}"
            )
            raise CompileError(("unknown-variable", f'no variable "{node.id}"{hint}', node))
        return ScopeVariable(node.id)

    expression = TranslatedExpression(parse_expression(source, limits.expression_length), resolve_name)
    return StandaloneExpression(build_function(expression.code, expression.prelude, {}, limits))
