"""Request serialization and response decoding."""

import logging

import pytest
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from toolplait import ConfigError, Engine, OpenAPI
from toolplait.engine.engine import get_runtime

from tests.openapi.support import RequestRecorder, build_document, build_json_body
from tests.upstreams.servers.issuer import CLIENT
from tests.upstreams.support import reserve_port, run_issuer, serve_app

LIST, OBJECT = ["blue", "a,b"], {"R": 100, "G": "x&y"}


def build_parameter(location, name="color", **fields):
    return {"name": name, "in": location, "schema": {}, **fields}


@pytest.mark.parametrize(
    ("location", "style", "explode", "value", "expected_encoding"),
    [
        ("path", "simple", False, LIST, "/blue,a%2Cb"),
        ("path", "simple", False, OBJECT, "/R,100,G,x%26y"),
        ("path", "simple", True, OBJECT, "/R=100,G=x%26y"),
        ("path", "label", False, LIST, "/.blue,a%2Cb"),
        ("path", "label", True, OBJECT, "/.R=100.G=x%26y"),
        ("path", "matrix", False, LIST, "/;color=blue,a%2Cb"),
        ("path", "matrix", True, LIST, "/;color=blue;color=a%2Cb"),
        ("path", "matrix", True, OBJECT, "/;R=100;G=x%26y"),
        ("query", "form", True, LIST, "?color=blue&color=a%2Cb"),
        ("query", "form", False, LIST, "?color=blue,a%2Cb"),
        ("query", "form", True, OBJECT, "?R=100&G=x%26y"),
        ("query", "form", False, OBJECT, "?color=R,100,G,x%26y"),
        ("query", "form", True, False, "?color=false"),
        ("query", "form", True, "", "?color="),
        ("query", "form", True, None, ""),
        ("query", "spaceDelimited", False, LIST, "?color=blue%20a%2Cb"),
        ("query", "pipeDelimited", False, LIST, "?color=blue%7Ca%2Cb"),
        ("query", "deepObject", True, {"a": {"b": [1]}}, "?color%5Ba%5D%5Bb%5D%5B0%5D=1"),
    ],
)
async def test_parameter_styles_are_serialized_as_specified(
    service, location, style, explode, value, expected_encoding
):
    spec = build_document(
        "/c/{color}" if location == "path" else "/c",
        parameters=[build_parameter(location, style=style, explode=explode)],
    )
    assert (await service.capture_request(spec, {"color": value})).target == f"/c{expected_encoding}"


@pytest.mark.parametrize(
    ("declared", "settings"),
    [({}, {"slashes": "col*"}), ({"x-multi-segment": True}, {}), ({"schema": {"enum": ["a/b"]}}, {})],
)
async def test_a_slash_that_the_config_or_the_document_allows_is_escaped(service, declared, settings):
    spec = build_document("/c/{color}", parameters=[build_parameter("path", **declared)])
    assert (await service.capture_request(spec, {"color": "a/b"}, **settings)).target == "/c/a%2Fb"


async def test_a_deprecated_operation_is_marked_and_still_works(service):
    async with service.create_engine(build_document(summary="Old.", deprecated=True)) as engine:
        assert engine.tools["op"].description == "Deprecated. Old."
        assert get_runtime(engine).catalog.entries["op"].settings.deprecated
        assert (await engine.call("op")).ok


async def test_non_identifier_names_json_content_and_header_defaults(service):
    parameters = [
        {"name": "filter[by]", "in": "query", "content": {"application/json": {"schema": {"type": "object"}}}},
        build_parameter("header", "Api-Version", schema={"default": "2"}),
        build_parameter("header", "id"),
        build_parameter("query", "id"),
    ]
    request = await service.capture_request(
        build_document("/t/{id}", parameters=parameters),
        {"id": "p", "header_id": [1, 2], "query_id": 3, "filter_by": {"a": 1}},
    )
    assert request.target == "/t/p?filter%5Bby%5D=%7B%22a%22%3A1%7D&id=3"
    assert (request.headers["api-version"], request.headers["id"]) == ("2", "1,2")


async def test_no_argument_can_replace_the_host_the_credentials_or_another_parameter(service):
    names = ["Host", "Authorization", "X-HTTP-Method-Override", "x-tenant"]
    query = [build_parameter("query", name) for name in ("key", "limit", "extra")]
    spec = build_document("@example.com/{a}", parameters=[*(build_parameter("header", name) for name in names), *query])
    settings = {"base_url": f"{service.url}/v1/?key=k1", "headers": {"X-Tenant": "ours"}, "slashes": "a"}
    async with service.create_engine(spec, **settings) as engine:
        assert list(engine.tools["op"].input_schema["properties"]) == ["a", "limit", "extra"]
        for key in ("key", "LIMIT", "limit[]", "_method"):
            assert (await engine.call("op", {"a": "1", "extra": {key: "x"}})).error.code == "invalid_arguments"
        assert (await engine.call("op", {"a": "1", "extra": {"x": "y" * 70_000}})).error.code == "invalid_arguments"
        assert (await engine.call("op", {"a": "//example.com"})).ok
    assert [request.target for request in service.requests] == ["/v1/@example.com/%2F%2Fexample.com?key=k1"]


@pytest.mark.parametrize(
    ("media_type", "schema", "arguments", "content"),
    [
        ("application/json", {"type": "array"}, {"body": [1]}, b"[1]"),
        ("application/merge-patch+json", {"type": "object"}, {"body": {"a": None}}, b'{"a":null}'),
        ("application/json", {"properties": {"a": {}}}, {}, b"{}"),
        ("application/json", {"allOf": [{"properties": {"a": {}}}, {"properties": {"@b": {}}}]}, {"b": 1}, b'{"@b":1}'),
        ("application/xml", {"type": "object"}, {"body": "<a>é</a>"}, "<a>é</a>".encode()),
        ("application/octet-stream", {}, {"body": {"base64": "AP8="}}, b"\x00\xff"),
        ("application/x-www-form-urlencoded", {}, {"body": {"a": {"b": 1}, "c": None}}, b"a=%7B%22b%22%3A1%7D"),
    ],
)
async def test_each_kind_of_body_is_sent(service, media_type, schema, arguments, content):
    spec = build_document(method="post", requestBody={"required": True, "content": {media_type: {"schema": schema}}})
    request = await service.capture_request(spec, arguments)
    assert (request.headers["content-type"], request.body) == (media_type, content)


async def test_optional_body_is_complete_or_absent(service):
    schema = {"properties": {"a": {}, "b": {}}, "required": ["a"]}
    async with service.create_engine(
        build_document(method="post", requestBody=build_json_body(schema, required=False))
    ) as engine:
        assert (await engine.call("op", {"b": 1})).error.code == "invalid_arguments"
        assert (await engine.call("op")).ok
    assert service.requests[0].body == b""


async def test_a_swagger_2_operation_keeps_its_collection_formats_files_and_bodies(service):
    lists = [
        {"name": name, "in": "query", "type": "array", "items": {"type": "integer"}, "collectionFormat": name}
        for name in ("csv", "multi", "tsv")
    ]
    fields = [
        {"name": "doc", "in": "formData", "type": "file", "required": True},
        lists[0] | {"in": "formData", "name": "n"},
    ]
    top_level_fields = {"host": service.url.removeprefix("http://"), "basePath": "/v2", "schemes": ["http"]}
    spec = build_document(method="post", version="2.0", top_level_fields=top_level_fields, parameters=lists + fields)
    request = await service.capture_request(
        spec, dict.fromkeys(("csv", "multi", "tsv", "n"), (1, 2)) | {"doc": "hi"}, base_url=None
    )
    assert request.target == "/v2/things?csv=1,2&multi=1&multi=2&tsv=1%092"
    assert b'filename="doc"\r\nContent-Type: application/octet-stream\r\n\r\nhi\r\n' in request.body
    assert b'name="n"\r\n\r\n1,2\r\n' in request.body
    top_level_fields["definitions"] = {
        "Pet": {"properties": {"name": {"type": "string"}, "mother": {"$ref": "#/definitions/Pet"}}}
    }
    body = {"name": "pet", "in": "body", "schema": {"$ref": "#/definitions/Pet"}}
    request = await service.capture_request(
        build_document(method="put", version="2.0", top_level_fields=top_level_fields, parameters=[body]),
        {"mother": {}},
    )
    assert (request.target, request.body) == ("/things", b'{"mother":{}}')


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        (JSONResponse(123), 123),
        (PlainTextResponse("123"), "123"),
        (PlainTextResponse('{"a": 1}'), {"a": 1}),
        (Response(b"caf\xe9", media_type="text/plain; charset=latin-1"), "café"),
        (Response(b"{cut", media_type="application/json"), "{cut"),
        (Response(None, 201, {"Location": "/things/7"}), {"location": "/things/7"}),
        (Response(b"\x00\xff"), {"media_type": "application/octet-stream", "size": 2, "base64": "AP8="}),
    ],
)
async def test_a_response_becomes_a_value(service, reply, value):
    service.responses.append(reply)
    async with service.create_engine(build_document()) as engine:
        assert (await engine.call("op")).value == value


async def test_image_becomes_block_and_error_body_with_status_200_fails(service):
    service.responses += [Response(b"hi", media_type="image/png"), JSONResponse({"error": "No quota."})]
    async with service.create_engine(build_document()) as engine:
        assert (await engine.call("op")).blocks == [{"type": "image", "data": "aGk=", "mimeType": "image/png"}]
        assert (await engine.call("op")).error.message == "No quota."


async def test_read_is_retried_after_502_and_oversized_response_is_rejected(service):
    service.responses += [Response(None, 502), JSONResponse("back"), PlainTextResponse("x" * 5000)]
    source = OpenAPI("api", spec=build_document(), base_url=service.url)
    async with Engine(source, limits={"result_size": 1000}) as engine:
        assert (await engine.call("api_op")).value == "back"
        assert (await engine.call("api_op")).error.code == "limit_exceeded"


async def test_write_with_refused_connection_returns_unavailable():
    with reserve_port() as port:
        source = OpenAPI(
            "api", spec=build_document(method="post"), base_url=f"http://127.0.0.1:{port.getsockname()[1]}"
        )
        async with Engine(source) as engine:
            error = (await engine.call("api_op")).error
    assert (error.code, "connection refused" in error.message) == ("unavailable", True)


async def test_a_redirect_is_followed_on_the_same_origin_only(service):
    with serve_app(other_recorder := RequestRecorder(), lifespan="off") as other_url:
        service.responses += [RedirectResponse("/moved"), RedirectResponse(f"{other_url}/away?signature=abc")]
        async with service.create_engine(build_document(), headers={"X-Key": "key-123456"}) as engine:
            error = (await engine.call("op")).error
    assert [(request.target, request.headers["x-key"]) for request in service.requests[1:]] == [
        ("/moved", "key-123456")
    ]
    assert "not followed" in error.message
    assert "signature" not in error.message
    assert other_recorder.requests == []


async def test_write_is_not_retried_when_redirect_target_returns_429(service):
    service.responses += [RedirectResponse("/receipt", 303), Response(None, 429)]
    async with service.create_engine(build_document(method="post")) as engine:
        assert (await engine.call("op")).error.code == "outcome_unknown"
    assert [request.method for request in service.requests] == ["POST", "GET"]


async def test_paginated_response_text_includes_next_query(service):
    link = '<https://example.com/things?page=2&token=tok-123456>; rel="next", <https://example.com/9>; rel="last"'
    service.responses += [JSONResponse([1], headers={"Link": link}), JSONResponse([2], headers={"Link": "nonsense"})]
    async with service.create_engine(build_document(), auth={"bearer": "tok-123456"}) as engine:
        first, last = [await engine.call("op") for _ in range(2)]
    assert (first.value, last.value, last.text) == ([1], [2], "[2]")
    assert first.text == "[1]\nThis is one page, and there are more. The next has the query: page=2&token=[redacted]"


async def test_a_document_cannot_have_credentials_sent_over_plain_http():
    spec = build_document(top_level_fields={"servers": [{"url": "http://pets.example.com"}]})
    with pytest.raises(ConfigError, match=r"would send your credentials to http://pets\.example\.com"):
        await Engine(OpenAPI("api", spec=spec, auth={"bearer": "tok-123456"})).__aenter__()
    async with Engine(OpenAPI("api", spec=spec)) as engine:
        assert list(engine.tools) == ["api_op"]


async def test_response_cookie_is_not_sent_with_next_call(service):
    service.responses.append(JSONResponse({}, headers={"Set-Cookie": "session=jane"}))
    async with service.create_engine(build_document()) as engine:
        await engine.call("op")
        await engine.call("op")
    assert "cookie" not in service.requests[1].headers


@pytest.mark.parametrize(
    ("auth", "location", "expected"),
    [
        ({"bearer": "tok/123456"}, "header", ("authorization", "Bearer tok/123456")),
        ({"username": "me", "password": "tok/123456"}, "header", ("authorization", "Basic bWU6dG9rLzEyMzQ1Ng==")),
        ({"api_key": "tok/123456"}, "header", ("k", "tok/123456")),
        ({"api_key": "tok/123456"}, "cookie", ("cookie", "k=tok/123456")),
        ({"api_key": "tok/123456"}, "query", ("target", "/things?k=tok%2F123456")),
    ],
)
async def test_credentials_are_sent_and_redacted(service, caplog, auth, location, expected):
    caplog.set_level(logging.DEBUG)
    schemes = {"key": {"type": "apiKey", "name": "k", "in": location}}
    spec = build_document(top_level_fields={"components": {"securitySchemes": schemes}})
    service.responses += [JSONResponse({"echo": expected[1]}), PlainTextResponse(expected[1], 400)]
    async with service.create_engine(spec, auth=auth) as engine:
        results = [await engine.call("op") for _ in range(2)]
    assert {**service.requests[0].headers, "target": service.requests[0].target}[expected[0]] == expected[1]
    log_messages = [record.getMessage() for record in caplog.records if not record.name.startswith("uvicorn")]
    assert all("[redacted" in repr(result) for result in results)
    assert "123456" not in f"{results} {log_messages}"


@pytest.mark.parametrize("endpoint_setting", ["issuer", "token_url"])
async def test_client_credentials_get_one_token_and_another_when_it_is_revoked(endpoint_setting):
    with run_issuer() as issuer, serve_app(issuer.require_token(RequestRecorder()), lifespan="off") as url:
        auth = CLIENT | {endpoint_setting: issuer.base_url + ("/token" if endpoint_setting == "token_url" else "")}
        invalid_source = OpenAPI("bad", spec=build_document(), base_url=url, auth=auth | {"client_secret": "no"})
        async with Engine(
            OpenAPI("api", spec=build_document(method="post"), base_url=url, auth=auth), invalid_source
        ) as engine:
            assert [(await engine.call("api_op")).ok for _ in range(2)] == [True, True]
            issuer.valid_tokens.clear()
            assert (await engine.call("api_op")).ok
            assert "invalid_client" in (await engine.call("bad_op")).error.message
    assert len(issuer.issued_tokens) == 2
