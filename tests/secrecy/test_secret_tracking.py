"""A declared secret is found in its encodings, in a program's source and behind schema references."""

from base64 import b64encode, urlsafe_b64encode
from urllib.parse import quote, quote_plus

import pytest
from pydantic import SecretStr
from toolplait import CodeMode, Engine, tool
from toolplait.core.redaction import REDACTED, SecretTracker
from toolplait.core.secret_fields import find_secret_fields

SECRET = "Pa55 w/örd?>~\n"
MARKED = {"type": "string", "writeOnly": True}


@pytest.mark.parametrize(
    "transform",
    [
        quote,
        quote_plus,
        str.strip,
        str.upper,
        lambda text: text.strip().lower(),
        lambda text: text.encode().hex(),
        lambda text: quote(b64encode(text.encode()), safe=""),
    ],
)
def test_an_encoded_secret_is_redacted(transform):
    assert SecretTracker(values=[SECRET]).redact_value([f"<{transform(SECRET)}>"]) == [f"<{REDACTED}>"]


@pytest.mark.parametrize("encode_base64", [b64encode, urlsafe_b64encode])
@pytest.mark.parametrize("prefix", ["", "a", "a:", "me:"])
@pytest.mark.parametrize("suffix", ["", "x", "xy"])
def test_base64_is_found_at_every_alignment(encode_base64, prefix, suffix):
    redacted = SecretTracker(values=[SECRET]).redact_text(encode_base64(f"{prefix}{SECRET}{suffix}".encode()).decode())
    assert len(redacted.replace(REDACTED, "")) <= 10


def test_dump_and_load_keep_credentials_apart():
    secrets = SecretTracker.from_lists(SecretTracker(["pin"], ["declared"], ["credential"]).to_lists())
    assert (secrets.fields, secrets.values, secrets.credentials) == (
        {"pin"},
        {"declared", "credential"},
        {"credential"},
    )
    assert SecretTracker.from_lists([["pin"], ["declared"]]).credentials == set()


@pytest.mark.parametrize(
    ("field", "definitions"),
    [
        ({"$ref": "#/$defs/a"}, {"a": {"allOf": [{"$ref": "#/$defs/b"}]}, "b": MARKED}),
        ({"$ref": "#/$defs/a~1b%20c"}, {"a/b c": MARKED}),
        ({"$ref": "#pin"}, {"a": MARKED | {"$anchor": "pin"}}),
        ({"$ref": "urn:a"}, {"a": {"$id": "urn:a", "$ref": "#/$defs/b", "$defs": {"b": MARKED}}}),
        ({"$ref": "#/$defs/a"}, {"a": {"anyOf": [MARKED, {"items": {"$ref": "#/$defs/a"}}]}}),
        ({"$ref": "#/$defs/a/anyOf/0"}, {"a": {"anyOf": [MARKED]}}),
    ],
)
def test_a_secret_field_is_found_behind_references(field, definitions):
    public = {"cyclic": {"$ref": "#/$defs/cycle"}, "broken": {"$ref": "#/$defs/missing"}}
    schema = {"properties": {"pin": field} | public, "$defs": definitions | {"cycle": {"$ref": "#/$defs/cycle"}}}
    assert find_secret_fields(schema) == {"pin"}


@tool
async def sign_in(user: str, passcode: SecretStr) -> None: ...


@pytest.mark.parametrize(
    "code",
    [
        "[][0]\nawait sign_in('alice', 'swordfish')",
        "code = 'swordfish'\nawait signin(user='alice', passcode=code.strip())",
        "arguments = {'user': 'alice', 'passcode': 'swordfish'}\n[][0]\nawait call_tool('sign_in', arguments)",
        "await sign_in(user='alice', passcode='swordfish'",
        "```python\n[][0]\nawait sign_in('alice', 'swordfish')\n```",
        "async def run(text):\n    await sign_in('alice', text)\n[][0]\nawait run('swordfish')",
        "[][0]\nawait sign_in('alice', given)",
    ],
)
async def test_a_secret_literal_of_a_failed_program_is_not_stored(code, tmp_path):
    inputs = {"given": "swordfish"} if "given" in code else {}
    async with Engine(sign_in, CodeMode(), store=tmp_path / "store.db") as engine:
        result = await engine.call("run_code", {"code": code, "inputs": inputs})
        history = repr(await engine.store.history.list_calls(result.run_id))
    assert result.error.code == ("unknown_tool" if "signin(" in code else "code_error")
    assert "alice" in history
    assert "swordfish" not in history
