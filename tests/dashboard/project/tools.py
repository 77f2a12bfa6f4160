from pathlib import Path

from toolplait import ToolError, tool

LOG = Path(__file__).with_name("payments.log")


@tool(effect="read")
async def echo(text: str, fail: bool = False, numbers: list[int] | None = None) -> dict:
    """Repeat a text. <img id=stray src=x onerror="document.title='ran'">"""
    if fail:
        raise ToolError(text)
    return {"text": text, "sum": sum(numbers or ())}


@tool(secret="card")
async def pay(cents: int, card: str = "") -> dict:
    """Send money."""
    if cents == 13 and not LOG.exists():
        LOG.touch()
        raise ConnectionError
    with LOG.open("a") as log:
        print(cents, file=log)
    return {"paid": cents}


@tool
async def guarded_pay(cents: int, note: str = "") -> dict:
    return await pay(cents)
