"""The REST routes and their OpenAPI description."""

import anyio
import jsonschema_rs
from fastapi.openapi.models import OpenAPI as Document
from toolplait import Caller, CodeMode, Engine, OpenAPI, Reply
from toolplait.core.errors import ErrorCode
from toolplait.serving.status_codes import HTTP_STATUSES

from tests.serving.server_harness import TOKEN, ShopProject, serve_engine
from tests.serving.test_mcp import IMAGE, create_constant_tool


async def test_a_tool_is_a_post_with_its_arguments_as_the_body(shop):
    async with serve_engine(shop.create_engine()) as server, server.create_http_client() as http:
        body = (await http.post("/tools/total", json={"a": 1, "b": 2, "c": 3})).json()
        run = (await http.get(f"/runs/{body['run_id']}")).json()
    assert body == {"ok": True, "value": {"total": 6}, "error": None, "run_id": body["run_id"]}
    assert run == body | {"status": "ok", "tool": "total"}


async def test_response_includes_image_blocks_and_value():
    async with (
        serve_engine(Engine(create_constant_tool("look", Reply("a cat", [IMAGE])))) as server,
        server.create_http_client() as http,
    ):
        body = (await http.post("/tools/look")).json()
    assert (body["value"], body["blocks"]) == ("a cat", [IMAGE])


async def test_openapi_document_omits_types_inferred_from_caller_results():
    async def identify_caller(request):
        return Caller(request.headers["authorization"].split()[1], ["look", "run_code"])

    engine = Engine(create_constant_tool("look", {"merger_plan": 1}), CodeMode())
    async with (
        serve_engine(engine, auth=identify_caller) as server,
        server.create_http_client("ada") as ada,
        server.create_http_client("bob") as bob,
    ):
        await engine.call("look", caller=Caller("ada"))
        await ada.post("/tools/look")
        assert "merger" not in (await bob.get("/openapi.json")).text
        for name, is_visible in (("ada", True), ("bob", False)):
            async with server.open_mcp_client(token=name) as client:
                assert ("merger" in str(await client.list_tools())) is is_visible


async def test_wrong_method_error_names_allowed_method(shop):
    async with serve_engine(shop.create_engine()) as server, server.create_http_client() as http:
        assert "accepts POST" in (await http.get("/tools/add")).json()["error"]["message"]


async def test_each_failure_has_its_status_and_code(tmp_path):
    assert set(HTTP_STATUSES) == set(ErrorCode.__args__)
    shop = ShopProject.from_template(tmp_path, tools={"discard": {"deny": True}, "assemble": {"rate": "1/h"}})
    cases = [
        ("refuse", b'{"reason": "no"}', 400, "tool_error"),
        ("add", b'{"a": "one"}', 422, "invalid_arguments"),
        ("add", b"[1]", 422, "invalid_arguments"),
        ("add", b'{"a": ', 400, "invalid_arguments"),
        ("add", b'{"a": "\xff"}', 400, "invalid_arguments"),
        ("add", b'{"a": "\\ud800"}', 400, "invalid_arguments"),
        ("add", b'{"a": ' + b"[" * 100_000, 400, "invalid_arguments"),
        ("add", b'{"a": ' + b"[" * 500 + b"]" * 500 + b"}", 422, "invalid_arguments"),
        ("ad", b"", 404, "unknown_tool"),
        ("a%00%ff", b"", 404, "unknown_tool"),
        ("discard", b'{"item": "x"}', 403, "denied"),
        ("pay", b'{"amount": 1}', 403, "approval_required"),
        ("assemble", b'{"part": {"name": "a"}}', 429, "rate_limited"),
    ]
    async with serve_engine(shop.create_engine()) as server, server.create_http_client() as http:
        await http.post("/tools/assemble", json={"part": {"name": "a"}})
        for name, body, status, code in cases:
            response = await http.post(f"/tools/{name}", content=body)
            assert (response.status_code, response.json()["error"]["code"]) == (status, code), body[:40]
        assert int(response.headers["Retry-After"]) > 3000
        assert (await http.get("/tools/add")).headers["Allow"] == "POST"
    assert shop.read_effects() == []


async def test_concurrent_requests_with_one_idempotency_key_produce_one_effect(shop):
    bodies = []

    async def post_reserve(key):
        bodies.append((await http.post("/tools/reserve", json={"item": "a"}, headers={"Idempotency-Key": key})).json())

    async with serve_engine(shop.create_engine()) as server, server.create_http_client() as http:
        async with anyio.create_task_group() as tasks:
            for key in ["k", '"k"'] * 4:
                tasks.start_soon(post_reserve, key)
        conflict_response = await http.post("/tools/reserve", json={"item": "b"}, headers={"Idempotency-Key": "k"})
    assert bodies == [bodies[0]] * 8 and conflict_response.status_code == 409
    assert shop.read_effects() == ["reserve a"]


async def test_the_description_is_valid_and_its_references_resolve(shop):
    async with serve_engine(shop.create_engine()) as server, server.create_http_client() as http:
        document = (await http.get("/openapi.json")).json()
        arguments = {"part": {"name": "a", "parts": [{"name": "b"}]}}
        response_body = (await http.post("/tools/assemble", json=arguments)).json()
    Document.model_validate(document)
    operation = "#/paths/~1tools~1assemble/post"
    request_validator, response_validator = (
        jsonschema_rs.Draft202012Validator(
            document | {"$ref": f"{operation}/{pointer}/content/application~1json/schema"}
        )
        for pointer in ("requestBody", "responses/200")
    )
    assert request_validator.is_valid(arguments) and not request_validator.is_valid(
        {"part": {"name": "a", "parts": [{"name": 1}]}}
    )
    assert response_validator.is_valid(response_body) and not response_validator.is_valid(
        response_body | {"value": [{"name": 1}]}
    )
    assert document["security"] == [{"bearer": []}] and "/tools/buy" in document["paths"]


async def test_another_engine_imports_the_description_and_calls_through_it(shop):
    async with serve_engine(shop.create_engine()) as server:
        source = OpenAPI(
            "shop", spec=f"{server.url}/openapi.json", base_url=server.url, headers={"Authorization": f"Bearer {TOKEN}"}
        )
        async with Engine(source) as engine:
            result = await engine.call("shop_total", {"a": 1, "b": 2, "c": 3})
    assert result.unwrap()["value"] == {"total": 6}
