"""Values reach the next tool unaltered, or fail with their location."""

import datetime
import json
import math
import random
from base64 import b64encode
from dataclasses import dataclass
from typing import Annotated, Any

import pytest
from pydantic import Base64Bytes, BaseModel, Field, PlainSerializer, SecretBytes, SecretStr
from toolplait import CodeMode, Engine, Tool, ToolError, Workflows, tool

from tests.support.call_modes import CALL_MODES

BINARY = bytes(range(256))


@dataclass
class Chunk:
    data: bytes


class Attachment(BaseModel, extra="allow"):
    data: bytes
    encoded: Base64Bytes
    chunks: list[Chunk]
    signing_key: SecretBytes
    password: SecretStr | None = Field(alias="passWord")
    day: Annotated[datetime.date, PlainSerializer(lambda day: day.strftime("%Y%m%d"), when_used="json")] | None = None


class Statistics(BaseModel):
    mean: float = 0
    counts: dict[Any, int] = {}


def build_attachment():
    return Attachment(
        data=BINARY, encoded=b64encode(BINARY), chunks=[Chunk(b"abcd")], signing_key=BINARY, passWord="hunter-22"
    )


@pytest.mark.parametrize("route", ["python", "code", "workflow"])
async def test_nested_bytes_and_secrets_reach_the_next_tool(route, tmp_path):
    received = []

    @tool(effect="read")
    def load() -> list[Attachment]:
        return [build_attachment()]

    @tool
    def save(attachments: list[Attachment]) -> None:
        received.extend(attachments)

    (tmp_path / "copy.yaml").write_text("steps:\n  a: {call: load}\n  b: {call: save, with: {attachments: =a}}\n")
    call = {
        "python": ("save", {"attachments": [build_attachment()]}),
        "code": ("run_code", {"code": "await save(attachments=await load())"}),
        "workflow": ("copy", {}),
    }[route]
    async with Engine(load, save, CodeMode(), Workflows(tmp_path)) as engine:
        (await engine.call(*call)).unwrap()
    assert received == [build_attachment()]


async def test_a_model_with_bytes_uses_its_json_serializers():
    attachment = build_attachment().model_copy(update={"day": datetime.date(2030, 1, 2)})
    async with Engine(tool(name="load")(lambda: attachment)) as engine:
        assert (await engine.call("load")).value["day"] == "20300102"


async def test_extra_model_fields_preserve_bytes_and_secrets():
    attachment = build_attachment().model_copy(update={"digest": b"\xff", "pin": SecretStr("4711")})
    async with Engine(tool(name="load")(lambda: attachment)) as engine:
        value = (await engine.call("load")).value
    assert (value["digest"], value["pin"]) == ("/w==", "4711")


async def test_a_bytes_parameter_declares_and_requires_base64():
    @tool
    def measure(data: Annotated[bytes, Field(max_length=3)] = b"\xff", either: bytes | str = "") -> list[Any]:
        return [len(data), type(either).__name__]

    async with Engine(measure) as engine:
        assert measure.input_schema["properties"]["data"]["contentEncoding"] == "base64"
        assert (await engine.call("measure", {"data": b"abc", "either": "abcd"})).value == [3, "str"]
        assert (
            "data: Value error, bytes must be encoded as Base64" in (await engine.call("measure", {"data": "a!"})).text
        )


async def test_an_undeclared_secret_is_returned_but_not_recorded(tmp_path):
    @tool(effect="read")
    def issue_token() -> dict:
        return {"token": SecretStr("tok-4711-abcd")}

    async with Engine(issue_token, store=tmp_path / "store.db") as engine:
        assert (await engine.call("issue_token")).value == {"token": "tok-4711-abcd"}
    assert not any(b"tok-4711-abcd" in path.read_bytes() for path in tmp_path.glob("store.db*"))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"rows": [1, {"ratio": math.inf}]}, "rows[1].ratio is inf"),
        ({"rows": (Statistics(mean=math.nan),)}, "rows[0].mean is nan"),
        ({"rows": Chunk(-math.inf)}, "rows.data is -inf"),
        ({"rows": {1: 1, "1": 2}}, 'rows has two keys that are both "1"'),
        ({"rows": {None: 1, "null": 2}}, 'rows has two keys that are both "null"'),
        ({"rows": Statistics(counts={True: 1, "true": 2})}, 'rows.counts has two keys that are both "true"'),
        ({"rows": {(1, 2): 1}}, "rows has a key of type tuple"),
    ],
)
async def test_a_lossy_value_fails_with_its_location(value, expected):
    async with Engine(tool(name="produce")(lambda: value), tool(name="consume")(lambda rows: rows)) as engine:
        assert expected in (await engine.call("produce")).error.message
        assert expected in (await engine.call("consume", value)).error.message


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("await consume(rows=[{1: 1, '1': 2}])", 'arguments.rows[0] has two keys that are both "1"'),
        ("await consume(rows={'mean': float('nan')})", "arguments.rows.mean is nan"),
        ("{'counts': {None: 1, 'null': 2}}", 'result.counts has two keys that are both "null"'),
        ("[float('nan'), {True: 1, 'true': 2}]", 'result[1] has two keys that are both "true"'),
    ],
)
async def test_a_lossy_value_in_a_program_fails_with_its_location(code, expected):
    async with Engine(tool(name="consume")(lambda rows: rows), CodeMode()) as engine:
        assert expected in (await engine.call("run_code", {"code": code})).error.message


async def test_a_raw_handler_mutates_neither_its_retry_nor_the_record_of_its_write():
    received = []

    async def pop_id(arguments):
        received.append(arguments["batches"][0]["ids"].pop())
        if len(received) == 1:
            raise ToolError("Busy.", code="unavailable", sent=False)

    async with Engine(Tool(name="pop_id", handler=pop_id, input_schema={"properties": {"batches": {}}})) as engine:
        result = await engine.call("pop_id", {"batches": [{"ids": [1, 2]}]})
    assert received == [2, 2]
    assert result.writes[0].arguments == {"batches": [{"ids": [1, 2]}]}


TEXTS = ["", "null", "1", '{"error": "x"}', "[1]", "=1 + 1", "${x}", "NaN", "é\u2028😀", "a\0\r\n", " a ", "2030-01-02"]
NUMBERS = [0, -1, 1.0, -0.0, 0.1, 1e-320, 1.7e308, 2**53 + 1, -(2**63), 10**30]


def generate_value(generator, depth=3):
    """Return a random Python value and its expected JSON representation."""
    kind = generator.choice(["scalar", "bytes", "date", *(["list", "tuple", "dict", "dict"] if depth else [])])
    if kind == "scalar":
        return (generator.choice([None, True, False, *TEXTS, *NUMBERS]),) * 2
    if kind == "bytes":
        data = generator.randbytes(generator.randrange(6))
        return data, b64encode(data).decode()
    if kind == "date":
        day = datetime.date.fromordinal(generator.randrange(700_000, 800_000))
        return day, day.isoformat()
    pairs = [generate_value(generator, depth - 1) for _ in range(generator.randrange(5))]
    values, json_values = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if kind != "dict":
        return (values if kind == "list" else tuple(values)), json_values
    keys = generator.sample(["", "items", "error", "a.b", "$ref", "é", 7, None, True], len(pairs))
    names = [key if isinstance(key, str) else json.dumps(key) for key in keys]
    return dict(zip(keys, values, strict=True)), dict(zip(names, json_values, strict=True))


RELAY_WORKFLOW = """
steps:
  produced: {call: produce}
  consumed: {call: consume, with: {value: =produced}}
"""


@pytest.mark.parametrize("seed", range(3))
async def test_any_value_is_the_same_in_loop_code_workflow_and_after_resume(seed, tmp_path):
    generator = random.Random(seed)
    values, expected = zip(*(generate_value(generator) for _ in range(100)), strict=True)
    received = {}

    @tool(effect="read")
    def produce() -> Any:
        received["producer_calls"] = received.get("producer_calls", 0) + 1
        return values

    @tool
    def consume(value: Any) -> None:
        received["value"] = value

    def assert_unchanged():
        # Compare the serialized strings, which distinguish 1, 1.0 and True, and the key order.
        assert json.dumps(received.pop("value")) == json.dumps(expected)

    (tmp_path / "flows").mkdir()
    (tmp_path / "flows" / "relay.yaml").write_text(RELAY_WORKFLOW)
    async with Engine(produce, consume, CodeMode(), Workflows(tmp_path / "flows")) as engine:
        (loop_value,) = (await CALL_MODES["loop"].call_tool(engine, "produce")).values
        await CALL_MODES["loop"].call_tool(engine, "consume", {"value": loop_value})
        assert_unchanged()
        (await engine.call("run_code", {"code": "await consume(value=await produce())"})).unwrap()
        assert_unchanged()
        (await engine.call("relay")).unwrap()
        assert_unchanged()

    async def approve_call(approval):
        return True

    options = {"store": tmp_path / "store.db", "tools": {"consume": {"approve": True}}}
    async with Engine(produce, consume, Workflows(tmp_path / "flows"), **options) as engine:
        suspended = await engine.call("relay")
        assert suspended.error.code == "approval_required"
    async with Engine(produce, consume, Workflows(tmp_path / "flows"), **options) as engine:
        (await engine.resume(suspended.run_id, approve=approve_call)).unwrap()
    assert_unchanged()
    assert received["producer_calls"] == 4
