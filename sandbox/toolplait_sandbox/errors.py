"""Program errors that all backends share."""

from toolplait_sandbox.interface import ProgramFailure, SandboxLimits


def build_timeout_error(limits: SandboxLimits) -> ProgramFailure:
    """Return the error for a program that exceeded `limits.timeout`."""
    return ProgramFailure(
        "timeout",
        f"The program was stopped after its {limits.timeout:g} s (code.timeout).",
        hint="Look for a loop that never ends, or do less in one program. Sleeps count; waiting for tools does not.",
    )


def build_deadline_error() -> ProgramFailure:
    """Return the error for a program whose caller's deadline expired."""
    return ProgramFailure("timeout", "The program was stopped: the timeout of the enclosing call expired.")


def build_memory_error(limits: SandboxLimits) -> ProgramFailure:
    """Return the error for a program that exceeded `limits.memory`."""
    message = f"The program needed more than its {limits.memory:,} bytes of memory (code.memory)."
    return ProgramFailure("limit_exceeded", message, hint="Process the data in batches, and keep only what you need.")


def build_call_limit_error(limits: SandboxLimits) -> ProgramFailure:
    """Return the error for a program that exceeded `limits.max_calls`."""
    message = f"The program was stopped: it may make {limits.max_calls:,} calls (code.max_calls)."
    return ProgramFailure(
        "limit_exceeded", message, hint="Look for a tool that processes items in batches, or split the work."
    )


def build_output_limit_error(limits: SandboxLimits) -> ProgramFailure:
    """Return the error for a program that exceeded `limits.max_output`."""
    message = f"The program's printed output and result are over {limits.max_output:,} bytes (code.max_output)."
    return ProgramFailure("limit_exceeded", message, hint="Filter or summarise in the program, and return less data.")


def build_crash_error(reason: str) -> ProgramFailure:
    """Return the error for a worker that crashed. `reason` completes the sentence "The program's process ..."."""
    return ProgramFailure(
        "code_error",
        f"The program's process {reason}.",
        hint="The usual causes are infinite recursion and data nested many thousands deep.",
    )
