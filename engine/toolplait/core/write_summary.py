"""The list of writes that ends the message of a failed or cancelled run."""

from collections.abc import Sequence

from toolplait.core.json_codec import to_text, truncate_text
from toolplait.core.redaction import SecretTracker
from toolplait.core.results import ToolFailure, WriteRecord

_MAX_LISTED_WRITES = 50
_HEADINGS = {
    "done": "These writes were applied and remain in effect, so a new run would repeat them:",
    "unknown": "These writes have an unknown outcome:",
    "undone": "These writes were applied and then undone:",
}


def build_user_cancellation_failure(run_id: str, secrets: SecretTracker, writes: Sequence[WriteRecord]) -> ToolFailure:
    """Return the failure of a run that a user cancelled, with a list of its `writes`."""
    message = f"Run {run_id} was cancelled by a user.{describe_writes(run_id, secrets, writes)}"
    return ToolFailure("partial" if writes else "denied", message)


def describe_writes(run_id: str, secrets: SecretTracker, writes: Sequence[WriteRecord]) -> str:
    """Return `writes` as redacted lines of text, grouped by state."""
    lines = []
    for state, heading in _HEADINGS.items():
        if matching_writes := [write for write in writes if write.state == state]:
            lines.append(heading)
            for write in matching_writes[:_MAX_LISTED_WRITES]:
                lines.append(f"- {write.tool} {truncate_text(to_text(secrets.redact_value(write.arguments)))}")
            if len(matching_writes) > _MAX_LISTED_WRITES:
                lines.append(f"- and {len(matching_writes) - _MAX_LISTED_WRITES:,} more; see run {run_id}")
    return "".join(f"\n{line}" for line in lines)
