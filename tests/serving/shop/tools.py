"""Tools that append each effect to `effects.log`, so that a test can count effects from any process."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import anyio
from pydantic import BaseModel, Field
from toolplait import Context, ToolError, tool

PROJECT_DIRECTORY = Path(__file__).parent
print("a stray print while the tools are imported")


def record_effect(effect):
    with (PROJECT_DIRECTORY / "effects.log").open("a") as log:
        print(effect, file=log)


class Part(BaseModel):
    name: str
    parts: list[Part] = []


@tool(effect="read")
async def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@tool(effect="read")
async def assemble(part: Part, copies: Annotated[int, Field(ge=0, le=3)] = 1) -> list[Part]:
    """Copy a part that has parts of its own."""
    return [part] * copies


@tool
async def reserve(item: str) -> dict[str, str]:
    """Put an item aside."""
    record_effect(f"reserve {item}")
    return {"reserved": item}


@tool(approve=True)
async def pay(amount: int) -> str:
    """Pay an amount."""
    record_effect(f"pay {amount}")
    return f"paid {amount}"


@tool(destructive=True)
async def discard(item: str) -> str:
    """Throw an item away."""
    record_effect(f"discard {item}")
    return "gone"


@tool(effect="read")
async def refuse(reason: str) -> str:
    """Fail, and say why."""
    raise ToolError(f"Refused: {reason}")


@tool
async def slow(context: Context) -> str:
    """Report progress, then wait for the file `go`."""
    record_effect("begun")
    await context.progress(1, 2, "half way")
    try:
        while not (PROJECT_DIRECTORY / "go").exists():
            await anyio.sleep(0.01)
    except anyio.get_cancelled_exc_class():
        record_effect("cancelled")
        raise
    record_effect("finished")
    return "done"


@tool(effect="read")
def noisy() -> str:
    """Print, and start a child that prints and reads."""
    print("a stray print from a tool")
    child = "import sys; print('a stray print from a child'); sys.exit(len(sys.stdin.read()))"
    return f"the child read {subprocess.run([sys.executable, '-S', '-c', child]).returncode} bytes"
