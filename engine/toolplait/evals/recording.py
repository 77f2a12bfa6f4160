"""Record model replies on disk, so that a run can be replayed offline. The tools still execute."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from toolplait.agent.model import Model, ModelError, ModelWrapper, Prompt, Transcript, Turn
from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import compute_digest, truncate_text
from toolplait.core.redaction import SecretTracker
from toolplait.core.tool import Tool
from toolplait.core.tool_names import RUN_CODE
from toolplait.evals.files import append_line, read_lines, write_lines
from toolplait.evals.legacy_messages import restore_legacy_messages
from toolplait.evals.secret_placeholders import (
    PlaceholderValues,
    SecretPlaceholder,
    UnredactedSecretError,
    find_placeholders,
)
from toolplait.evals.trials import TrialKey
from toolplait.evals.turn_metrics import MeasuredTurn
from toolplait.sources.builtin.search_tools import SEARCH_TOOLS

logger = logging.getLogger("toolplait")

# Above this count, one digest covers all tools. Otherwise the file would grow with cases times tools.
_MAX_NAMED_TOOLS = 100


@dataclass(frozen=True, slots=True)
class RecordedReply:
    """One recorded model turn, with digests of its request."""

    # Digests of the new components of the request, keyed by the label used in a mismatch message.
    request: dict[str, str]
    turn: Turn
    seconds: float

    def list_changes(self, digests: dict[str, str]) -> list[str]:
        """Return the labels of the request components whose `digests` differ from the recorded ones."""
        return [label for label in digests | self.request if digests.get(label) != self.request.get(label)]


@dataclass(frozen=True, slots=True)
class RecordedTrial:
    """The replies of one trial, stored as one line of the recording."""

    case: str
    mode: str
    repeat: int
    model: str
    simulated: bool
    defers_tools: bool
    replies: list[RecordedReply]
    blanks: list[SecretPlaceholder] = field(default_factory=list)


class RecordingFile:
    """A JSON Lines file of recorded trials."""

    def __init__(self, path: Path) -> None:
        self.path = path
        recorded_trials = read_lines(path, RecordedTrial, "a recording") if path.exists() else []
        self.trials: dict[TrialKey, RecordedTrial] = {
            (recorded_trial.case, recorded_trial.mode, recorded_trial.repeat): recorded_trial
            for recorded_trial in recorded_trials
        }

    @property
    def first_trial(self) -> RecordedTrial:
        if not self.trials:
            raise ConfigError(f"{self.path}: the recording is missing or empty. Create it with --record {self.path}.")
        return next(iter(self.trials.values()))

    def prepare_for_model(self, model: str) -> None:
        """Check that the recording file was recorded with `model` and is writable, before any cost is incurred."""
        if self.trials and self.first_trial.model != model:
            raise ConfigError(
                f"{self.path} is a recording of {self.first_trial.model}. Record {model} in another file."
            )
        self.compact_file()

    def add_trial(
        self, key: TrialKey, recorder: RecordingModel, measured_turns: Sequence[MeasuredTurn], secrets: SecretTracker
    ) -> None:
        try:
            self.trials[key] = recorded_trial = recorder.build_recorded_trial(key, measured_turns, secrets)
        except UnredactedSecretError as reason:
            self.trials.pop(key, None)
            logger.warning("%r is not recorded: %s", secrets.redact_text(key[0]), reason)
            return
        append_line(self.path, recorded_trial)

    def compact_file(self) -> None:
        """Rewrite the file with one line per trial, sorted to keep diffs small."""
        write_lines(self.path, (self.trials[key] for key in sorted(self.trials)))


class RecordingModel(ModelWrapper):
    """A model wrapper that retains the transcript of each request."""

    def __init__(self, model: Model, tools: Mapping[str, Tool]) -> None:
        super().__init__(model)
        self._transcripts: list[Transcript] = []
        self._tools = tools

    async def respond(self, transcript: Transcript, on_text: Callable[[str], None]) -> Turn:
        turn = await self.wrapped_model.respond(transcript, on_text)
        self._transcripts.append(replace(transcript, messages=list(transcript.messages)))
        return turn

    def build_recorded_trial(
        self, key: TrialKey, measured_turns: Sequence[MeasuredTurn], secrets: SecretTracker
    ) -> RecordedTrial:
        """Return the redacted trial.

        Called after the trial ends, since a value may be marked as secret after the model has read the value.
        """
        if secrets.redact_text(key[0]) != key[0]:
            raise UnredactedSecretError("the case name contains a secret. Set a different `name`.")
        placeholders = find_placeholders(self._transcripts[-1], secrets.values) if self._transcripts else []
        replies = []
        for transcript, measured_turn in zip(self._transcripts, measured_turns, strict=True):
            placeholder_values = PlaceholderValues(transcript, placeholders)
            turn = placeholder_values.redact_turn(replace(measured_turn.turn, native=None), secrets)
            replies.append(
                RecordedReply(_digest_request(transcript, self._tools, placeholder_values), turn, measured_turn.seconds)
            )
        return RecordedTrial(*key, self.name, self.simulated, self.defers_tools, replies, placeholders)


class ReplayModel(Model):
    """A model that returns the replies of one recorded trial, and fails if a request differs."""

    def __init__(self, recording: RecordingFile, key: TrialKey, tools: Mapping[str, Tool]) -> None:
        first_trial = recording.first_trial
        self.name, self.simulated, self.defers_tools = (
            first_trial.model,
            first_trial.simulated,
            first_trial.defers_tools,
        )
        self.replayed: list[RecordedReply] = []
        self.has_mismatch = False
        self._recorded_trial, self._tools, self._path = recording.trials.get(key), tools, recording.path

    async def respond(self, transcript: Transcript, on_text: Callable[[str], None]) -> Turn:
        turn_index = len(self.replayed)
        if self._recorded_trial is None:
            raise self._record_mismatch("it has no trial for this case, mode and repeat index")
        if turn_index == len(self._recorded_trial.replies):
            raise self._record_mismatch(f"the recorded trial ends after {turn_index} turns")
        placeholder_values = PlaceholderValues(transcript, self._recorded_trial.blanks)
        reply = self._recorded_trial.replies[turn_index]
        changed = reply.list_changes(_digest_request(transcript, self._tools, placeholder_values))
        if changed and not reply.list_changes(
            _digest_request(restore_legacy_messages(transcript), self._tools, placeholder_values)
        ):
            changed = []
        if changed:
            raise self._record_mismatch(f"{truncate_text(', '.join(changed))} changed, before turn {turn_index + 1}")
        self.replayed.append(reply)
        return placeholder_values.restore_turn(reply.turn)

    def _record_mismatch(self, reason: str) -> ModelError:
        self.has_mismatch = True
        return ModelError(f"The recording no longer matches: {reason}. Record it again with --record {self._path}.")


def _digest_request(
    transcript: Transcript, catalog: Mapping[str, Tool], placeholder_values: PlaceholderValues
) -> dict[str, str]:
    is_first, tools = len(transcript.messages) == 1, transcript.tools
    components: dict[str, object] = {"the instructions": transcript.system} if is_first else {}
    if isinstance(prompt := transcript.messages[-1], Prompt):
        components["the input" if is_first else "what the loop said"] = prompt.text
        for name in dict.fromkeys(result.name for result in prompt.results if result.name != SEARCH_TOOLS):
            components[f"the result of {name}"] = [
                [tool_result.text, tool_result.images] for tool_result in prompt.results if tool_result.name == name
            ]
    # A short secret could be recovered from its digest.
    redact = SecretTracker(values=placeholder_values.values).redact_value
    digests = _digest_components({label: redact(value) for label, value in components.items()})
    return (
        digests | tools.get_cached_value("digests", lambda: _digest_tools(tools.by_name, catalog))
        if is_first
        else digests
    )


def _digest_tools(published: Collection[str], catalog: Mapping[str, Tool]) -> dict[str, str]:
    """Digest the tool definitions from `catalog`, since `run_code` signatures and search results change with inferred
    types.
    """
    can_access_all = SEARCH_TOOLS in published or RUN_CODE in published
    components: dict[str, object] = {
        f"the definition of {name}": [tool.description, tool.input_schema]
        for name, tool in catalog.items()
        if tool.kind != "program" and (can_access_all or name in published)
    }
    if len(components) > _MAX_NAMED_TOOLS:
        components = {"the definition of a tool": components}
    return _digest_components({"the list of tools": list(published), **components})


def _digest_components(components: Mapping[str, object]) -> dict[str, str]:
    return {label: compute_digest(value)[:12] for label, value in components.items() if value}
