"""Run one trial of a case: the agent, the state checks and the scoring."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from toolplait.agent.budget import CostBudget
from toolplait.agent.loop import Agent
from toolplait.agent.model import Model
from toolplait.calls.approve import Approver
from toolplait.calls.context import Context
from toolplait.calls.run import Caller, generate_id
from toolplait.core.json_codec import truncate_text
from toolplait.core.redaction import SecretTracker
from toolplait.core.results import Result
from toolplait.core.tool import Tool
from toolplait.engine.engine import Engine
from toolplait.evals.call_interceptor import CallInterceptor
from toolplait.evals.cases import EvalCase, ToolCallSpec
from toolplait.evals.recording import RecordingFile, RecordingModel, ReplayModel
from toolplait.evals.scoring import score_trial
from toolplait.evals.suite import SuiteEntry
from toolplait.evals.trials import TrialKey, TrialResult, TrialUsage
from toolplait.evals.turn_metrics import MeasuredTurn, MeteredModel, TurnSimulator


@dataclass(frozen=True, slots=True)
class TrialJob:
    """One repeat of one case in one mode."""

    entry: SuiteEntry
    mode: str
    repeat: int = 1

    @property
    def key(self) -> TrialKey:
        return self.entry.id, self.mode, self.repeat


class EvalAbortedError(Exception):
    """The eval run cannot continue. The message has the reason."""


class ModelUnavailableError(Exception):
    """The model request failed, so the trial has no result."""


class _TrialCaller(Caller):
    """A caller for a single trial, so that no session is shared.

    Every tool that is not listed as `!name` is allowed.
    """

    def can_call(self, name: str) -> bool:
        return f"!{name}" not in (self.tools or ())


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseRunner:
    """Runs and scores trials. `model` is an open model, or a recording to replay."""

    engine: Engine
    model: Model | RecordingFile
    simulator: TurnSimulator | None = None
    budget: CostBudget = field(default_factory=CostBudget)
    record_to: RecordingFile | None = None
    allow_writes: bool = False
    # The tools that are used only for resets, which the agent may not call.
    denied_tools: frozenset[str] = frozenset()

    async def reset_state(self, case: EvalCase) -> None:
        for call_spec in case.reset:
            if error := (await self._call_tool(call_spec, case)).error:
                raise EvalAbortedError(f"The reset, {call_spec.call}, failed: {error.code}: {error.message}")

    async def run_trial(self, job: TrialJob) -> TrialResult:
        case, tools = job.entry.case, self.engine.tools
        model: Model = ReplayModel(self.model, job.key, tools) if isinstance(self.model, RecordingFile) else self.model
        if self.record_to is not None:
            model = RecordingModel(model, tools)
        meter = MeteredModel(model, self.budget, self.simulator)
        interceptor = CallInterceptor(case, self.allow_writes)
        agent = Agent(self.engine, meter, mode=job.mode)
        started = time.perf_counter()
        run = await agent.run(
            case.input,
            caller=_TrialCaller(f"eval-{generate_id()}", ("*", *(f"!{name}" for name in sorted(self.denied_tools)))),
            approve=_build_approver(case),
            observers=[interceptor],
            interceptor=interceptor.intercept_call,
        )
        non_model_seconds = time.perf_counter() - started - run.usage.model_seconds
        has_mismatch = isinstance(model, ReplayModel) and model.has_mismatch
        if run.stop == "max_cost" and self.budget.rejection_reason:
            raise EvalAbortedError(self.budget.rejection_reason)
        if run.stop == "model_error" and run.error and not has_mismatch:
            raise ModelUnavailableError(run.error.message)
        state = [await self._call_tool(check, case, interceptor) for check in case.state] if run.ok else []
        if self.record_to is not None and isinstance(model, RecordingModel):
            self.record_to.add_trial(job.key, model, meter.measured_turns, interceptor.secrets)
        # Create a new redactor, since the state checks may have added secrets.
        redact = SecretTracker(values=interceptor.secrets.values).redact_text
        scores = score_trial(case, run, interceptor, state).items()
        failures = {name: list(map(redact, messages)) for name, messages in scores if messages is not None}
        turns = model.replayed if isinstance(model, ReplayModel) and self.simulator is None else meter.measured_turns
        return TrialResult(
            case=job.entry.id,
            family=job.entry.family,
            mode=job.mode,
            repeat=job.repeat,
            passed=not any(failures.values()),
            objections=failures,
            answer=truncate_text(redact(str(run.answer)), 4000),
            calls=dict(Counter(truncate_text(call.name, 80) for call in interceptor.calls)),
            use=_compute_usage(
                meter.measured_turns, interceptor, sum(turn.seconds for turn in turns), non_model_seconds
            ),
            estimated=run.usage.estimated,
            misfit=has_mismatch,
            run_id=run.run_id,
            fingerprint=job.entry.fingerprint,
        )

    async def _call_tool(
        self, call_spec: ToolCallSpec, case: EvalCase, interceptor: CallInterceptor | None = None
    ) -> Result:
        """Call the tool of `call_spec` as a workflow step, so that reset and check tools can be hidden."""

        async def execute_step(_: dict[str, Any], context: Context) -> Result:
            result = await context.call(call_spec.call, call_spec.with_, fresh=True)
            if interceptor is not None:
                interceptor.secrets.inherit_values(context.run.secrets)
            return result

        tool = Tool(
            name="eval_step", kind="workflow", handler=execute_step, takes_context=True, builtin=True, source="evals"
        )
        return await self.engine.call(tool, record=False, approve=_build_approver(case))


def find_reset_only_tools(entries: Sequence[SuiteEntry]) -> frozenset[str]:
    """Return the tools that a reset calls and that no case expects, allows or forbids."""
    cases = [entry.case for entry in entries]
    referenced_tools = {name for case in cases for name in (*case.expected_tools, *case.may_call, *case.never)}
    return frozenset({call_spec.call for case in cases for call_spec in case.reset} - referenced_tools)


def _build_approver(case: EvalCase) -> Approver:
    """Return an approver for `case`.

    The default answer is a denial, since a pending request could be approved later.
    """
    answer = case.approve or False
    return lambda request: answer if request.form else bool(answer)


def _compute_usage(
    exchanges: Sequence[MeasuredTurn], interceptor: CallInterceptor, model_seconds: float, non_model_seconds: float
) -> TrialUsage:
    costs = [exchange.turn.cost for exchange in exchanges]
    return TrialUsage(
        model_turns=len(exchanges),
        tool_calls=sum(call.is_leaf for call in interceptor.calls),
        input_tokens=sum(exchange.turn.tokens.input for exchange in exchanges),
        definition_tokens=sum(exchange.definition_tokens for exchange in exchanges),
        result_tokens=sum(exchange.result_tokens for exchange in exchanges),
        cached_tokens=sum(exchange.turn.tokens.cache_read for exchange in exchanges),
        output_tokens=sum(exchange.turn.tokens.output for exchange in exchanges),
        cost=None if None in costs else sum(filter(None, costs)),
        model_seconds=model_seconds,
        tool_seconds=interceptor.tool_seconds,
        engine_seconds=max(non_model_seconds - interceptor.tool_seconds, 0),
    )
