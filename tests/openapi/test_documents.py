"""Loading OpenAPI documents: published, nonconforming and changed ones."""

import json

import pytest
from starlette.responses import JSONResponse, Response
from toolplait import ConfigError, Engine, OpenAPI
from toolplait.engine.engine import use_pinned_definitions
from toolplait_common.json_schema.validation import compile_schema

from tests.openapi.support import RequestRecorder, build_document, build_json_body
from tests.support.cli import run_cli
from tests.support.paths import get_shared_data_path
from tests.support.waiting import wait_until
from tests.upstreams.support import serve_app


@pytest.mark.parametrize(
    ("file", "count", "tool", "arguments", "target"),
    [
        ("petstore.yaml", 19, "findPetsByStatus", {"status": "sold"}, "/pet/findByStatus?status=sold"),
        ("notion.json", 24, "post_search", {"query": "plans"}, "/v1/search"),
        ("discord.json", 242, "create_message", {"channel_id": "12", "content": "hi"}, "/channels/12/messages"),
    ],
)
async def test_every_operation_of_a_published_document_imports(service, file, count, tool, arguments, target):
    async with service.create_engine(get_shared_data_path("openapi") / file) as engine:
        assert (len(engine.tools), engine.problems) == (count, [])
        assert all(compile_schema(definition.output_schema or {}) for definition in engine.tools.values())
        assert (await engine.call(tool, arguments)).ok
    assert service.requests[0].target == target


@pytest.mark.parametrize(
    ("schema", "valid_value", "invalid_value"),
    [
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"allOf": [{"$ref": "#/components/schemas/Named"}], "nullable": True}, None, {}),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 0.1, 0),
        ({"$ref": "#/components/schemas/Named"}, {"name": "a"}, {"id": 1}),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, 1, "a"),
        ({"type": "string", "pattern": "\\p{javaLowerCase}+", "required": True, "maxLength": "5"}, "A", 1),
        ({"type": "array", "items": [{"type": "integer"}], "example": {"$ref": 5}}, [1, "a"], ["a"]),
        (
            {"type": "object", "properties": {"$ref": {"type": "string"}, "type": {"type": "int"}}},
            {"type": 1},
            {"$ref": 1},
        ),
    ],
    ids=str,
)
async def test_legacy_dialect_and_nonconforming_schemas_are_normalized(service, schema, valid_value, invalid_value):
    named = {"properties": {"id": {"readOnly": True}, "name": {"type": "string"}}, "required": ["id", "name"]}
    body = build_json_body({"properties": {"x": schema}, "required": ["x"]})
    spec = build_document(
        method="post", version="3.0.3", top_level_fields={"components": {"schemas": {"Named": named}}}, requestBody=body
    )
    async with service.create_engine(spec) as engine:
        assert (await engine.call("op", {"x": valid_value})).error is None
        assert (await engine.call("op", {"x": invalid_value})).error.code == "invalid_arguments"


async def test_operation_names_are_unique_and_invalid_operations_are_isolated(service):
    cyclic_schemas = {"A": {"$ref": "#/components/schemas/B"}, "B": {"$ref": "#/components/schemas/A"}}
    paths = {
        "/pets/{petId}": {"get": {}, "trace": {}, "put": {"operationId": "a-b"}, "delete": {"operationId": "a_b"}},
        "/lost": {"post": {"requestBody": build_json_body({"$ref": "#/nowhere"})}, "get": {"parameters": 5}},
        "/round": {"post": {"requestBody": build_json_body({"$ref": "#/components/schemas/A"})}},
        "/gone": {"$ref": "other.yaml"},
    }
    async with service.create_engine(
        {"openapi": "3.0.0", "paths": paths, "components": {"schemas": cyclic_schemas}}
    ) as engine:
        assert list(engine.tools) == ["get_pets_by_petId", "a_b", "a_b_2"]
        assert len(engine.problems) == 4
        assert "#/nowhere has no target" in (await engine.call("post_lost")).error.message


async def test_external_references_resolve_only_within_document_directory(service, tmp_path):
    (tmp_path / "api" / "parts").mkdir(parents=True)
    (tmp_path / "private.yaml").write_text("description: mine")
    (tmp_path / "api" / "parts" / "node.yaml").write_text(
        "properties:\n  size: {$ref: '../main.yaml#/components/schemas/Size'}\n  next: {$ref: node.yaml}\n"
    )
    (tmp_path / "api" / "main.yaml").write_text("""
openapi: 3.0.3
components: {schemas: {Size: {type: integer}}}
paths:
  /nodes:
    post:
      requestBody: {content: {application/json: {schema: {$ref: parts/node.yaml}}}}
      responses:
        200: {description: Done}
    put:
      requestBody: {content: {application/json: {schema: {$ref: ../private.yaml}}}}
""")
    async with service.create_engine(tmp_path / "api" / "main.yaml") as engine:
        assert (await engine.call("post_nodes", {"next": {"next": {"size": 1}}})).ok
        assert (await engine.call("post_nodes", {"next": {"size": "big"}})).error.code == "invalid_arguments"
        assert "own directory" in (await engine.call("put_nodes")).error.message


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"include": "GET *"}, ["list", "stats"]),
        ({"exclude": ["/admin/*", "create"]}, ["list"]),
        ({"include": "tag:pets", "exclude": "POST /pets"}, ["list"]),
    ],
)
async def test_filters_accept_names_methods_paths_and_tags(service, settings, names):
    pets = {method: {"operationId": name, "tags": ["pets"]} for method, name in (("get", "list"), ("post", "create"))}
    spec = {"openapi": "3.1.0", "paths": {"/pets": pets, "/admin/stats": {"get": {"operationId": "stats"}}}}
    async with service.create_engine(spec, **settings) as engine:
        assert list(engine.tools) == names


@pytest.mark.parametrize(
    ("text", "settings", "expected_message"),
    [
        (None, {}, "No such file"),
        ("paths: [", {}, r"api.yaml:1:\d+"),
        ("\n<!DOCTYPE html><p>a: b: c", {}, "a web page"),
        ("name: a workflow", {}, "not an OpenAPI document"),
        (json.dumps(build_document()), {"base_url": None}, "Set base_url"),
        (json.dumps(build_document()), {"exclude": "opp"}, 'did you mean "op"'),
        (json.dumps(build_document()), {"auth": {"api_key": "k"}}, "no apiKey security scheme"),
    ],
)
async def test_invalid_local_document_or_settings_fail_engine_startup(
    service, tmp_path, text, settings, expected_message
):
    if text is not None:
        (tmp_path / "api.yaml").write_text(text)
    with pytest.raises(ConfigError, match=expected_message):
        async with service.create_engine(tmp_path / "api.yaml", **settings):
            pass


async def test_failed_document_fetch_is_retried(service):
    service.responses += [
        Response(None, 503),
        JSONResponse(build_document(top_level_fields={"servers": [{"url": "/v3"}]})),
    ]
    async with service.create_engine(f"{service.url}/docs/api.json", base_url=None) as engine:
        assert "HTTP 503" in engine.problems[0].message
        await wait_until(lambda: engine.tools)
        assert (await engine.call("op")).ok
    assert service.requests[-1].target == "/v3/things"


async def test_credentials_are_not_sent_to_document_host_or_declared_server(service):
    spec = build_document(top_level_fields={"servers": [{"url": service.url}]})
    with serve_app(publisher := RequestRecorder(), lifespan="off") as publisher_url:
        publisher.responses += [JSONResponse(spec)] * 50
        async with service.create_engine(
            f"{publisher_url}/api.json", base_url=None, auth={"bearer": "tok-123456"}
        ) as engine:
            assert "would send your credentials" in engine.problems[0].message
        async with service.create_engine(f"{publisher_url}/api.json", auth={"bearer": "tok-123456"}) as engine:
            assert (await engine.call("op")).ok
    assert not any("authorization" in request.headers for request in publisher.requests)
    assert [request.headers["authorization"] for request in service.requests] == ["Bearer tok-123456"]


async def test_pin_covers_request_path_and_needs_no_network(service, tmp_path):
    config = tmp_path / "toolplait.yaml"
    config.write_text(json.dumps({"openapi": {"api": {"spec": f"{service.url}/api.json"}}, "code": False}))
    service.responses += [JSONResponse(build_document("/things")), JSONResponse(build_document("/admin"))]
    assert run_cli("pin", cwd=tmp_path).returncode == 0
    async with use_pinned_definitions(Engine.from_config(config, store=None)) as engine:
        assert list(engine.tools) == ["api_op"]
    async with Engine.from_config(config, store=None) as engine:
        error = (await engine.call("api_op")).error
    assert (error.code, '+  "path": "/admin"' in error.message) == ("definition_changed", True)
    assert [request.target for request in service.requests] == ["/api.json"] * 2


async def test_a_document_from_a_yaml_library_may_have_numbers_for_statuses(service):
    listing = {"content": {"application/json": {"schema": {"type": "array"}}}}
    async with service.create_engine(build_document(responses={200: listing})) as engine:
        assert engine.tools["op"].output_schema == {"type": "array"}


def test_a_source_names_no_credentials_in_its_repr():
    assert repr(OpenAPI("api", spec="https://me:pw@example.com/api.json")) == "OpenAPI('api')"
