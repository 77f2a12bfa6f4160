"""The part of the migration to schema version 2 that fills `calls.error_details` from stored error messages.

The patterns match the wording of version 1, so they must not follow changes to the current messages.
"""

import re
from collections.abc import Callable
from typing import Any

from toolplait.core.errors import ErrorDetails
from toolplait.core.json_codec import decode, to_json

_FAILED_STEP = re.compile(r'Step "([^"]+)"')
_CAUSE_CODE = re.compile(r" failed part of the way through \((\w+)\): ")
_WRITE_SUMMARY = re.compile(r"\nThese writes (?:were made and|may or may not have been made).*", re.DOTALL)


def backfill_error_details(execute: Callable[..., Any]) -> None:
    """Set `error_details` on every failed call whose message has any. Version 1 has no encrypted values."""
    select = "SELECT run_id, step, kind, status, error FROM calls WHERE error LIKE ? OR error LIKE ?"
    for run_id, step, kind, status, error in execute(select, ("%Step %", "%These writes %")).fetchall():
        if details := _parse_message(decode(error), kind, status).to_json():
            execute(
                "UPDATE calls SET error_details = ? WHERE run_id = ? AND step = ?", (to_json(details), run_id, step)
            )


def _parse_message(message: str, kind: str, status: str) -> ErrorDetails:
    failed_step = _FAILED_STEP.search(message) if kind == "workflow" else None
    cause_code = _CAUSE_CODE.search(message.partition("\n")[0]) if status == "partial" else None
    write_summary = _WRITE_SUMMARY.search(message)
    return ErrorDetails(
        failed_step=failed_step[1] if failed_step else None,
        cause_code=cause_code[1] if cause_code else None,
        write_summary=write_summary[0] if write_summary else None,
    )
