import asyncio
import datetime
import threading
from dataclasses import dataclass
from enum import Enum

import anyio
import pytest
import toolplait
from pydantic import BaseModel, Field, field_validator
from toolplait import Caller, ConfigError, Context, Engine, Reply, Tool, ToolError, tool
from toolplait.core.json_codec import encode


class Color(Enum):
    RED = "red"


class Order(BaseModel):
    id: str = Field(alias="orderId")
    due: datetime.date

    @field_validator("id")
    @classmethod
    def validate_id(cls, value):
        if not value.startswith("O-"):
            raise ValueError("an order id starts with O-")
        return value


def test_public_exports_match_the_expected_list():
    assert all(getattr(toolplait, name) for name in toolplait.__all__)
    assert sorted(toolplait.__all__) == [
        *("Agent", "Approval", "Caller", "CodeMode", "ConfigError", "Context", "Engine", "HTTPApp", "MCP", "OpenAPI"),
        *("Reply", "Result", "Skills", "StoreError", "Tool", "ToolError", "Workflows", "tool"),
    ]


@pytest.mark.parametrize(
    "docstring",
    [
        "Ship it.\n\nArgs:\n    days: How long\n        it may take.\n",
        "Ship it.\n\n:param days: How long it may take.\n",
        "Ship it.\n\nParameters\n----------\ndays : int\n    How long it may take.\n",
    ],
)
def test_descriptions_come_from_the_docstring(docstring):
    def ship(days: int = Field(3, ge=1)): ...

    ship.__doc__ = docstring
    definition = tool(ship)
    assert (definition.name, definition.description, definition.effect) == ("ship", "Ship it.", "write")
    assert definition.input_schema["properties"] == {
        "days": {"type": "integer", "default": 3, "minimum": 1, "description": "How long it may take."}
    }


async def test_a_function_gets_python_values_and_its_caller_gets_json():
    @dataclass
    class Receipt:
        order: Order
        colours: list[Color]

    @tool
    async def delay(order: Order, colour: Color = Color.RED, days: int = Field(1, ge=1)) -> Receipt:
        return Receipt(order.model_copy(update={"due": order.due + datetime.timedelta(days)}), [colour])

    async with Engine(delay) as engine:
        result = await engine.call("delay", {"order": {"orderId": "O-1", "due": datetime.date(2027, 1, 31)}})
        rejected = await engine.call("delay", {"order": {"orderId": "1", "due": "2027-01-31"}})
    assert result.value == {"order": {"orderId": "O-1", "due": "2027-02-01"}, "colours": ["red"]}
    assert rejected.error.code == "invalid_arguments"
    assert "an order id starts with O-" in rejected.error.message


async def test_function_return_value_is_never_decoded():
    async with Engine(tool(lambda: '{"error": "text"}'), Tool(name="raw", handler=_echo_arguments)) as engine:
        assert (await engine.call("_lambda_")).value == '{"error": "text"}'


async def _echo_arguments(arguments):
    return arguments


async def test_sync_functions_run_concurrently_in_worker_threads():
    barrier = threading.Barrier(2, timeout=60)
    results = []

    @tool(effect="read")
    def meet() -> int:
        return barrier.wait()

    async def call_tool():
        results.append((await engine.call("meet")).value)

    async with Engine(meet) as engine, anyio.create_task_group() as tasks:
        tasks.start_soon(call_tool)
        tasks.start_soon(call_tool)
    assert sorted(results) == [0, 1]


async def test_a_tool_stays_callable_and_may_be_a_method():
    class Counter:
        count = 0

        @tool(name="count-up")
        def add(self, amount: int) -> int:
            self.count += amount
            return self.count

    counter = Counter()
    assert counter.add(2) == 2
    async with Engine(counter.add) as engine:
        assert (await engine.call("count_up", {"amount": 3})).value == 5


async def test_a_context_provides_progress_nested_calls_and_a_stable_key():
    keys, progress_reports = [], []

    @tool(effect="idempotent")
    async def send(context: Context) -> str:
        keys.append(context.key)
        if len(keys) == 1:
            raise ConnectionResetError
        return "sent"

    @tool
    async def campaign(ctx: Context) -> list[str]:
        await ctx.progress(1, 2, "half")
        return [(await ctx.call("send")).unwrap() for _ in range(2)]

    async def record_progress(*report):
        progress_reports.append(report)

    async with Engine(send, campaign) as engine:
        assert engine.tools["campaign"].input_schema["properties"] == {}
        assert (await engine.call("campaign", key="k", progress=record_progress)).value == ["sent", "sent"]
        await engine.call("send", key="k", caller=Caller("other"))
    assert keys == ["k/1", "k/1", "k/2", "other:k"]
    assert progress_reports == [(1, 2, "half")]


async def test_a_failure_after_nested_writes_is_partial_and_lists_them():
    @tool
    def charge(cents: int) -> None: ...

    @tool
    async def checkout(context: Context):
        await context.call("charge", {"cents": 500})
        raise ToolError("Out of stock.")

    async with Engine(charge, checkout) as engine:
        error = (await engine.call("checkout")).error
    assert error.code == "partial"
    assert "Out of stock." in error.message
    assert 'charge {"cents":500}' in error.message


async def test_a_tool_that_calls_itself_stops_at_the_depth_limit():
    @tool(effect="read", concurrency=1)
    async def again(context: Context):
        return (await context.call("again")).unwrap()

    async with Engine(again) as engine:
        assert (await engine.call("again")).error.code == "limit_exceeded"


async def test_a_handler_cannot_change_its_callers_data():
    @tool
    def sort(items):
        items.sort()

    items = [2, 1]
    async with Engine(sort) as engine:
        assert (await engine.call("sort", {"items": items})).ok
    assert items == [2, 1]


async def test_a_write_with_an_unserializable_result_is_reported_as_done():
    async with Engine(tool(name="odd")(lambda: object())) as engine:
        result = await engine.call("odd")
    assert "do not call it again" in result.error.message
    assert [write.state for write in result.writes] == ["done"]


async def test_reply_blocks_are_preserved():
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    async with Engine(tool(name="shot")(lambda: Reply({"width": 1}, [image]))) as engine:
        result = await engine.call("shot")
    assert (result.value, result.blocks) == ({"width": 1}, [image])


def test_unsupported_type_hint_error_names_the_function_and_location():
    def wait(lock: threading.Thread): ...

    with pytest.raises(ConfigError, match=r'test_functions\.py:\d+: the type hints of "wait"'):
        tool(wait)


def test_a_misspelt_setting_is_rejected():
    with pytest.raises(ConfigError, match='unknown key "aprove"; did you mean "approve"'):
        tool(aprove=True)(lambda: None)


async def test_a_strict_model_accepts_json_values():
    class Booking(BaseModel, strict=True):
        day: datetime.date

    @tool
    def book(booking: Booking) -> int:
        return booking.day.year

    async with Engine(book) as engine:
        assert (await engine.call("book", {"booking": {"day": "2030-01-02"}})).value == 2030


async def test_awaiting_a_cancelled_future_fails_the_tool_without_cancelling_the_caller():
    @tool
    async def send() -> None:
        reply = asyncio.get_running_loop().create_future()
        reply.cancel()
        await reply

    async with Engine(send) as engine:
        result = await asyncio.create_task(engine.call("send"))
    assert result.error.code == "internal"
    assert "may have partially executed" in result.error.message


async def test_an_error_message_with_surrogates_is_json_serializable():
    @tool
    def read() -> None:
        raise ToolError("No file caf\udce9.")

    async with Engine(read) as engine:
        assert b"No file caf" in encode((await engine.call("read")).to_dict())


@pytest.mark.parametrize("scope", ["git_*", ["git_*"]])
def test_a_callers_scope_may_be_one_pattern_or_a_list(scope):
    assert Caller("ada", scope) in {Caller("ada", ("git_*",))}
    assert not Caller("ada", scope).can_call("refund")


@pytest.mark.parametrize(("failure", "code"), [(ToolError("No such order."), "tool_error"), (KeyError(), "internal")])
async def test_a_failure_inside_a_task_group_preserves_its_error_code(failure, code):
    async def raise_failure():
        raise failure

    @tool
    async def fan_out() -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(raise_failure)

    async with Engine(fan_out) as engine:
        assert (await engine.call("fan_out")).error.code == code


def test_a_model_that_was_incomplete_for_one_tool_has_its_schema_for_the_next():
    class Account(BaseModel):
        login: Login

    def find() -> Account: ...

    incomplete_tool = tool(find)

    class Login(BaseModel):
        name: str

    Account.model_rebuild()
    assert (incomplete_tool.output_schema, list(tool(find).output_schema["properties"])) == (None, ["login"])
