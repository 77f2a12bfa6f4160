"""The context of a call in progress, which is passed to its handler."""

import re
from collections.abc import Coroutine, Iterator
from typing import TYPE_CHECKING, Any

from toolplait.calls.approve import request_user_input
from toolplait.calls.pipeline import execute_call
from toolplait.calls.run import LOCAL_CALLER, generate_random_hex
from toolplait.core.results import Result, WriteRecord

if TYPE_CHECKING:
    from toolplait_common.json_schema import Schema

    from toolplait.calls.catalog_entry import CatalogEntry
    from toolplait.calls.run import Caller, RunState
    from toolplait.store.records import ModelUsage

_KEY_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", "/": "%2F"})
_RUN_ID = re.compile("[0-9a-f]{20}")


class Context:
    """The context of one call, for nested calls, user input, progress and the idempotency key.

    A tool receives it by declaring a parameter of this type.
    """

    # Defaults are class attributes, so that a call allocates only the attributes that it sets.
    entry: CatalogEntry
    timeout: float | None = None
    retries: int | None = None
    fresh = False
    cleanup = False
    # A keyed or detached call is validated before the pipeline, so that it can be stored.
    validated = False
    # The number of handler invocations. 0 if the call was rejected, cached or mocked.
    attempts = 0
    took_effect = False
    # The result of a write that finished after its caller was cancelled.
    late_result: Result | None = None
    cached = False
    cache_key: tuple[object, ...] = ()
    replayed = False
    # Set if the run has a journal: the Unix timestamp of the call's start, and a snapshot of its arguments.
    started_at = 0.0
    arguments_json: str | None = None
    waited = 0.0
    # The model's own id for the call, if a model made it.
    call_id: str | None = None
    writes: list[WriteRecord] | None = None
    _child_count = 0
    _span_id: str | None = None

    def __init__(
        self, run: RunState, parent: Context | None, name: str, arguments: Any, step: str, deadline: float
    ) -> None:
        self.run = run
        self.parent = parent
        self.name = name
        self.arguments = arguments
        self.step = step
        # In `run.read_clock()` seconds. No call starts after it. A read is cancelled at it; a started write may finish.
        self.deadline = deadline
        self.depth: int = 0 if parent is None else parent.depth + 1

    @property
    def run_id(self) -> str:
        """The id of the run that this call belongs to."""
        return self.run.id

    @property
    def caller(self) -> Caller:
        """The `Caller` that started the run."""
        return self.run.caller

    @property
    def key(self) -> str:
        """An idempotency key to pass to a service that deduplicates requests.

        It is stable across retries and `resume`.
        """
        run = self.run
        if run.key is None:
            return run.id + self.step_path
        caller, key = run.caller.id, run.key
        prefixed = caller != LOCAL_CALLER.id
        # A run that began on store version 1 has already sent its key unescaped.
        if run.journal is None or run.journal.load_value("key_version") != 1:
            # With the separators escaped, each (caller, key, step) has a different key, and none is a run's id.
            prefixed = prefixed or _RUN_ID.fullmatch(key) is not None
            caller, key = caller.translate(_KEY_ESCAPES), key.translate(_KEY_ESCAPES)
        return (f"{caller}:{key}" if prefixed else key) + self.step_path

    @property
    def step_path(self) -> str:
        """The path of the call in its run: empty for the root call, then `/step`, `/step/step` and so on."""
        return "" if self.parent is None else f"{self.parent.step_path}/{self.step}"

    @property
    def span_id(self) -> str:
        """The id of the call's span, as 16 hexadecimal digits."""
        if self._span_id is None:
            self._span_id = generate_random_hex(8)
        return self._span_id

    @span_id.setter
    def span_id(self, value: str) -> None:
        self._span_id = value

    def add_secret(self, text: str) -> None:
        """Redact a value in the run's history, logs and traces.

        Args:
            text: The secret value.
        """
        self.run.secrets.add_secrets(text)

    def iter_ancestors(self) -> Iterator[Context]:
        """Iterate over the enclosing calls.

        Yields:
            The context of each enclosing call, from the parent to the root.
        """
        call = self.parent
        while call is not None:
            yield call
            call = call.parent

    @property
    def is_resumable(self) -> bool:
        """Whether `resume` would return to this call. Only a workflow can be replayed from its journal."""
        owner = next((call for call in self.iter_ancestors() if call.entry.tool.kind != "relay"), None)
        return self.run.journal is not None and owner is not None and owner.entry.tool.kind == "workflow"

    @property
    def is_handing_off(self) -> bool:
        """Whether a cancellation only means that the run is being requeued for another worker."""
        return self.run.journal is not None and self.run.journal.halt_status == "queued"

    def call(
        self,
        name: str,
        arguments: Any = None,
        *,
        step: str | None = None,
        timeout: float | None = None,
        retries: int | None = None,
        fresh: bool = False,
        deadline: float | None = None,
        cleanup: bool = False,
    ) -> Coroutine[Any, Any, Result]:
        """Call another tool as part of this run.

        Args:
            name: The tool's name.
            arguments: The arguments by name.
            step: The call's name in the journal, unique within this call and stable across `resume`. Defaults to a
                counter.
            timeout: Overrides the tool's timeout, in seconds.
            retries: Overrides the tool's retry count. Only failures that are safe to retry are retried.
            fresh: Bypass the read cache, as polling requires.
            deadline: Overrides the deadline inherited from this call.
            cleanup: Marks an undo or `finally` step, which is exempt from the call budget and is not tracked as a
                write.

        Returns:
            A coroutine that returns the `Result`. A failure is a `Result` with an `error`, which `unwrap()` raises.
        """
        child = self.create_child(name, {} if arguments is None else arguments, step)
        if timeout is not None or retries is not None or fresh:
            child.timeout, child.retries, child.fresh = timeout, retries, fresh
        if deadline is not None:
            child.deadline = deadline
        if cleanup:
            child.cleanup = True
        return execute_call(child)

    def create_child(self, name: str, arguments: Any, step: str | None = None) -> Context:
        """Create the context of a nested call, without executing it.

        Args:
            name: The tool's name.
            arguments: The arguments by name.
            step: The call's name in the journal. Defaults to a counter.

        Returns:
            The new context.
        """
        if step is None:
            self._child_count += 1
            step = str(self._child_count)
        child = Context(self.run, self, name, arguments, step, self.deadline)
        if self.cleanup:
            child.cleanup = True
        return child

    async def ask(self, message: str, *, form: Schema | None = None, step: str | None = None) -> Result:
        """Request confirmation or input from the user.

        Args:
            message: The prompt to display.
            form: A JSON Schema of an object whose fields the user fills in.
            step: The request's name in the journal. Defaults to a counter.

        Returns:
            A `Result` whose value is True, or the form values. It fails with `denied` if the user declines, and with
                `approval_required` if no approver is available.
        """
        request = {"message": message} if form is None else {"message": message, "form": form}
        return await request_user_input(self.create_child("ask", request, step))

    @property
    def reports_progress(self) -> bool:
        """Whether `progress` has an effect.

        Only the root call reports, since values from several levels would not be monotonic.
        """
        return self.run.progress is not None and all(call.entry.tool.kind == "relay" for call in self.iter_ancestors())

    async def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress to the run's caller. It has no effect in a nested call.

        Args:
            done: The amount of completed work.
            total: The total amount of work, if known.
            message: A status message.
        """
        if self.run.progress is not None and self.reports_progress:
            await self.run.progress(done, total, message)

    def record_value(self, name: str, value: Any) -> None:
        """Journal a value that a resumed run must replay, such as a timestamp. It is durable before the next write.

        Args:
            name: The key, unique within this call.
            value: A JSON value.
        """
        if self.run.journal is not None:
            self.run.journal.save_value(f"{self.step_path}/{name}", value)

    def get_recorded_value(self, name: str) -> Any:
        """Read a value that `record_value` stored before the run was resumed.

        Args:
            name: The key passed to `record_value`.

        Returns:
            The value, or None.
        """
        return None if self.run.journal is None else self.run.journal.load_value(f"{self.step_path}/{name}")

    def has_started_step(self, step: str) -> bool:
        """Check whether a nested call started before the run was resumed.

        Args:
            step: The nested call's name in the journal.

        Returns:
            True if the journal contained `step` when the run was resumed.
        """
        return self.run.journal is not None and self.run.journal.has_recorded_call(f"{self.step_path}/{step}")

    def record_model_call(self, usage: ModelUsage) -> None:
        """Record one model turn in the run's history.

        Args:
            usage: The turn's messages, token counts and cost.
        """
        if self.run.journal is not None:
            self.run.journal.record_model_call(self.create_child(usage.model, usage.sent), usage)
