"""Secret handling in the pipeline: registration, redaction of the root result, and checks on writes."""

from dataclasses import replace
from typing import TYPE_CHECKING

from toolplait.core.errors import ToolError
from toolplait.core.json_codec import ENCODING_ERRORS, encode, to_json
from toolplait.core.redaction import CREDENTIAL_PLACEHOLDER, SecretTracker
from toolplait.core.results import Result, ToolFailure

if TYPE_CHECKING:
    from toolplait.calls.context import Context

_PLACEHOLDER_BYTES = CREDENTIAL_PLACEHOLDER.encode()


def reject_placeholder(call: Context) -> None:
    """Raise `ToolError` if the arguments of `call` contain the redaction placeholder, which would overwrite a
    credential.
    """
    if call.arguments_json is not None:
        has_placeholder = CREDENTIAL_PLACEHOLDER in call.arguments_json
    else:
        try:
            has_placeholder = _PLACEHOLDER_BYTES in encode(call.arguments)
        except ENCODING_ERRORS:
            has_placeholder = CREDENTIAL_PLACEHOLDER in repr(call.arguments)
    if has_placeholder:
        raise ToolError(
            f'{call.name} was not called: its arguments contain "{CREDENTIAL_PLACEHOLDER}", the placeholder for a '
            "credential in an earlier result, and writing it would destroy the real value. Change only the other "
            "parts, or read and write in one program or workflow, where values are not redacted.",
            code="invalid_arguments",
        )


def register_credentials(call: Context, credentials: SecretTracker, result: Result) -> None:
    """Register each of `credentials` that occurs in `result` as a secret of the run of `call`."""
    matches = credentials.find_values(result.json.decode() if result.error is None else to_json(result.error.message))
    if result.content_blocks:
        matches += credentials.find_values(to_json(result.content_blocks))
    if matches:
        call.run.secrets.add_credentials(*matches)


def is_cacheable_result(call: Context, result: Result) -> bool:
    """Return False if `result` contains a secret that only the handler registers, which a cache hit would leak."""
    entry, secrets = call.entry, call.run.secrets
    if not secrets.values or (not entry.may_call_tools and (entry.secret_fields or entry.credentials is not None)):
        return True
    return not secrets.contains_secret([result.value, result.content_blocks])


def _redact_failure(secrets: SecretTracker, failure: ToolFailure) -> ToolFailure:
    details = replace(failure.details, write_summary=secrets.redact_credentials(failure.details.write_summary))
    return replace(failure, message=secrets.redact_credentials(failure.message), details=details)


def redact_result(secrets: SecretTracker, result: Result) -> Result:
    """Return `result` with credentials redacted, for a model or client. `result` is not modified."""
    if not secrets.credentials:
        return result
    error = result.error and _redact_failure(secrets, result.error)
    value, blocks = secrets.redact_credentials(result.value), secrets.redact_credentials(result.content_blocks)
    if value is result.value and blocks is result.content_blocks and error == result.error:
        return result
    redacted = Result(result.run_id, value, error=error, content_blocks=blocks)
    redacted.writes = result.writes
    return redacted
