"""Execute a complete workflow."""

from functools import cached_property
from typing import Any

from toolplait_workflows.expressions import Scope
from toolplait_workflows.language.compiler import CONTEXT_FACTORY_SLOT
from toolplait_workflows.language.operators import OMIT, replace_omit_with_null
from toolplait_workflows.model import Workflow
from toolplait_workflows.planning import StepPlanner
from toolplait_workflows.running.calls import SUBWORKFLOW_STATE
from toolplait_workflows.running.errors import StepFailedError
from toolplait_workflows.running.execution_state import ExecutionScope, StepRunner, UndoLog, WorkflowExecution
from toolplait_workflows.running.host import HostContext
from toolplait_workflows.running.progress import ProgressReporter
from toolplait_workflows.running.recovery import CompiledStep, wrap_runner_with_undo
from toolplait_workflows.running.steps import RunnerBuilder


class WorkflowProgram:
    """A valid workflow, planned once and ready to run."""

    def __init__(self, workflow: Workflow, planner: StepPlanner) -> None:
        self._body = workflow.body
        self._limits = workflow.limits
        self._builder = RunnerBuilder(planner, workflow.file)
        self._default_inputs: Scope = dict.fromkeys(workflow.inputs.optional, OMIT) | workflow.inputs.defaults
        fields = workflow.inputs.schema["properties"]
        # An undeclared argument must not enter the scope, where it could collide with a step name.
        self._declared_inputs = None if workflow.inputs.schema.get("additionalProperties") is False else fields.keys()
        self._integer_inputs = [name for name, field in fields.items() if field.get("type") == "integer"]
        self._runner = self._builder.build_block(self._body, wrap_body=wrap_runner_with_undo)

    @cached_property
    def _progress_runner(self) -> StepRunner:
        return self._builder.build_block(self._body, _wrap_step_with_progress, wrap_runner_with_undo)

    async def run_workflow(self, arguments: dict[str, Any], context: HostContext) -> Any:
        """Run the workflow with schema-valid `arguments` and return its output. Raises `StepFailedError`."""
        execution = WorkflowExecution(context, self._limits)
        subworkflow_state = SUBWORKFLOW_STATE.get()
        if subworkflow_state is not None and subworkflow_state.caller is not context.parent:
            subworkflow_state = None
        execution_scope = ExecutionScope(
            execution, context.deadline, UndoLog() if subworkflow_state is None else subworkflow_state.undo_log
        )
        execution_scope.retries = None if subworkflow_state is None else subworkflow_state.retries
        if self._declared_inputs is not None:
            arguments = {name: value for name, value in arguments.items() if name in self._declared_inputs}
        scope: Scope = self._default_inputs | arguments
        for name in self._integer_inputs:
            # JSON Schema accepts 7.0 as an integer, but range() and f-strings do not.
            if type(scope[name]) is float:
                scope[name] = int(scope[name])
        if self._body.output is not None and self._body.output.volatile:
            scope[CONTEXT_FACTORY_SLOT] = execution.build_context_factory("")
        run = self._runner
        if context.reports_progress:
            execution.progress, run = ProgressReporter(context, len(self._body.steps)), self._progress_runner
        try:
            return replace_omit_with_null(await run(scope, execution_scope, ""))
        except StepFailedError as failure:
            if subworkflow_state is not None:
                subworkflow_state.failure = failure
            raise


def _wrap_step_with_progress(compiled_step: CompiledStep) -> CompiledStep:
    async def run_step_and_report_progress(scope: Scope, execution_scope: ExecutionScope, address: str) -> Any:
        value = await compiled_step.run(scope, execution_scope, address)
        assert execution_scope.execution.progress is not None
        await execution_scope.execution.progress.on_step_finished(address)
        return value

    return CompiledStep(compiled_step.step, run_step_and_report_progress, compiled_step.location)
