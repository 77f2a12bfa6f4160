"""Calls to a real FastAPI app, imported from the document that it serves."""

import json
import time

import pytest
from toolplait import Engine, OpenAPI

from tests.openapi.shop import KEY, build_app
from tests.support.cli import run_cli
from tests.upstreams.support import serve_app

HANDLED_REQUESTS = []


@pytest.fixture(scope="module")
def service_url():
    with serve_app(build_app(HANDLED_REQUESTS)) as address:
        yield address


@pytest.fixture(scope="module")
async def engine(service_url):
    settings = {"spec": f"{service_url}/openapi.json", "auth": {"api_key": KEY}, "exclude": "tag:admin"}
    async with Engine(OpenAPI("shop", **settings), OpenAPI("loose", slashes="id", **settings)) as engine:
        yield engine


@pytest.fixture(autouse=True)
def _clear_handled_requests():
    HANDLED_REQUESTS.clear()


async def test_a_protected_document_needs_base_url_and_the_key_under_headers():
    with serve_app(build_app([], protect_document=True)) as url:
        spec = f"{url}/openapi.json"
        async with Engine(OpenAPI("shop", spec, auth={"api_key": KEY})) as engine:
            assert "Set base_url, and put the key under headers" in engine.problems[0].message
        async with Engine(OpenAPI("shop", spec, base_url=url, headers={"X-Key": KEY})) as engine:
            assert (await engine.call("shop_get_item", {"id": "1"})).unwrap()["id"] == "1"


async def test_the_method_sets_the_effect(engine):
    effects = [engine.tools[f"shop_{name}_item"].effect for name in ("get", "create", "rename", "delete")]
    assert effects == ["read", "write", "idempotent", "idempotent"]
    assert engine.tools["shop_delete_item"].annotations == {"destructiveHint": True}
    assert "Look up one item." in engine.tools["shop_get_item"].description
    assert engine.tools["shop_create_item"].output_schema["required"] == ["name", "price"]


async def test_parameters_are_sent_in_declared_locations(engine):
    arguments = {"id": "é ?x=1#%2F", "tags": ["a&b=c", "d,e"], "order": None, "x-trace": "t1", "theme": "dark"}
    expected = {"id": "é ?x=1#%2F", "tags": ["a&b=c", "d,e"], "order": None, "trace": "t1", "theme": "dark"}
    assert (await engine.call("shop_get_item", arguments)).value == expected


async def test_a_json_body_is_spread_into_arguments_and_null_differs_from_absent(engine):
    item = {"name": "pen", "price": 1.5}
    assert (await engine.call("shop_create_item", item | {"dry": True})).value == item | {"note": "none"}
    assert (await engine.call("shop_create_item", item | {"note": None})).value == item | {"note": None}
    assert (await engine.call("shop_create_item", item | {"price": 0})).error.code == "invalid_arguments"
    assert HANDLED_REQUESTS == ["create dry=True", "create dry=False"]


async def test_a_body_that_shares_a_name_with_a_parameter_is_one_argument(engine):
    arguments = {"name": "old", "body": {"name": "new", "price": 1}}
    assert (await engine.call("shop_rename_item", arguments)).value == ["old", "new"]


async def test_a_recursive_body_is_checked_at_every_depth(engine):
    tree = {"name": "a", "children": [{"name": "b", "children": [{"name": "c", "children": []}]}]}
    assert (await engine.call("shop_create_category", tree)).value == tree
    tree["children"][0]["children"][0]["name"] = 5
    assert "children[0].children[0].name" in (await engine.call("shop_create_category", tree)).error.message


async def test_form_body_is_sent(engine):
    form = {"user": "a&admin=1 +é", "roles": ["x", "y"]}
    assert (await engine.call("shop_login", form)).value == form


async def test_an_upload_is_the_argument_itself_and_never_a_local_file(engine, tmp_path):
    (private := tmp_path / "private.txt").write_text("mine")
    extras = [{"base64": "AP8=", "filename": "../../x.png"}, {"text": "hi", "filename": str(private)}]
    value = (await engine.call("shop_upload", {"photo": str(private), "extras": extras, "caption": "é"})).value
    assert value["caption"] == "é"
    assert value["files"] == [
        ["photo", "application/octet-stream", str(private).encode().hex()],
        ["x.png", "image/png", "00ff"],
        ["private.txt", "text/plain", b"hi".hex()],
    ]


@pytest.mark.parametrize(
    "photo", [{"path": "a.txt"}, {"filename": "a.txt"}, {"base64": "%%"}, {"text": "", "media_type": "a/b\r\nX: y"}]
)
async def test_upload_without_valid_inline_content_is_rejected(engine, photo):
    assert (await engine.call("shop_upload", {"photo": photo})).error.code == "invalid_arguments"


@pytest.mark.parametrize("id", ["..", ".", "", "/", "../items/everything", "a\\..", "1/secret", "everything", "..;x"])
async def test_path_argument_cannot_select_another_operation_when_slashes_are_allowed(engine, id):
    for name in ("shop_get_item", "loose_get_item"):
        assert (await engine.call(name, {"id": id})).error.code == "invalid_arguments"
    assert HANDLED_REQUESTS == []


async def test_slash_cannot_select_an_undocumented_route(engine):
    error = (await engine.call("shop_get_item", {"id": "1/unlisted"})).error
    assert (error.code, "`slashes`" in error.message, HANDLED_REQUESTS) == ("invalid_arguments", True, [])


async def test_a_header_or_cookie_argument_cannot_add_another(engine):
    assert (await engine.call("shop_get_item", {"id": "1", "x-trace": "a\r\nX: b"})).error.code == "invalid_arguments"
    assert (await engine.call("shop_get_item", {"id": "1", "theme": "a; theme=b"})).value["theme"] == "a%3B%20theme=b"


async def test_no_content_returns_null_and_error_includes_response_body(engine):
    assert (await engine.call("shop_delete_item", {"id": 1.0})).to_dict()["value"] is None
    error = (await engine.call("shop_delete_item", {"id": 404})).error
    assert (error.code, error.message) == ("tool_error", 'HTTP 404 Not Found: {"detail":"No such item."}')


async def test_short_retry_after_is_retried_and_long_retry_after_is_reported(engine):
    started = time.monotonic()
    assert (await engine.call("shop_charge", {"status": 429, "retry_after": "1"})).value == "charged"
    assert time.monotonic() - started >= 1
    HANDLED_REQUESTS.clear()
    error = (await engine.call("shop_charge", {"status": 429, "retry_after": "120"})).error
    assert (error.code, error.retry_after, HANDLED_REQUESTS) == ("rate_limited", 120, ["charge"])
    HANDLED_REQUESTS.clear()
    http_date_result = await engine.call("shop_charge", {"status": 503, "retry_after": "Fri, 01 Jan 2100 00:00:00 GMT"})
    assert (http_date_result.error.code, http_date_result.error.retry_after) == ("unavailable", 86400)


@pytest.mark.parametrize("status", [500, 502, 503, 504])
async def test_write_with_unknown_outcome_is_not_retried(engine, status):
    assert (await engine.call("shop_charge", {"status": status})).error.code == "outcome_unknown"
    assert HANDLED_REQUESTS == ["charge"]


def test_cli_calls_configured_service_and_redacts_invalid_key(service_url, tmp_path):
    entry = {"spec": f"{service_url}/openapi.json", "auth": {"api_key": "wrong-key-77"}, "include": "GET /items/*"}
    (tmp_path / "toolplait.yaml").write_text(json.dumps({"openapi": {"shop": entry}}))
    process = run_cli("-v", "call", "shop_get_item", "id=1", cwd=tmp_path)
    assert process.returncode == 1
    assert "Unknown key [redacted]" in process.stderr
    assert "wrong-key-77" not in process.stderr


async def test_misspelled_exclude_disables_only_its_source(service_url):
    spec = f"{service_url}/openapi.json"
    async with Engine(OpenAPI("shop", spec, exclude="tag:admn"), OpenAPI("other", spec)) as engine:
        assert {tool.source for tool in engine.tools.values()} == {"other"}
        assert 'did you mean "tag:admin"' in engine.problems[0].message
