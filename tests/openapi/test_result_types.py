"""An operation's result type does not depend on one response."""

import httpx2
import pytest
from toolplait import ToolError
from toolplait.config.openapi import OpenAPISection
from toolplait.sources.openapi.request_plan import RequestPlan
from toolplait.sources.openapi.response import infer_result_type, read_response
from toolplait.transport.credentials import CredentialRedactor


def read_body(body, name, path, accept):
    definition = {"inputSchema": {"properties": {"path": {"type": "string"}}}}
    result_type = infer_result_type(name, RequestPlan("GET", path, accept=accept), definition)
    request = httpx2.Request("GET", "http://localhost/")
    response = httpx2.Response(200, headers={"content-type": "application/json"}, request=request)
    credentials = CredentialRedactor(OpenAPISection(spec={}))
    return read_response(request, response, body.encode(), credentials, write=False, result_type=result_type)


@pytest.mark.parametrize("body", ['{"error": "Missing"}', "[1.10]", ""])
@pytest.mark.parametrize(
    "operation",
    [("export", "/export", "text/plain"), ("readFile", "/x", None), ("op", "/files/{path}", "application/json")],
)
def test_an_operation_that_serves_files_returns_text(operation, body):
    assert read_body(body, *operation) == body


def test_other_operations_decode_json_and_keep_its_text():
    reply = read_body("[ 1.10 ]", "getPrices", "/prices", "application/json")
    assert (reply.value, reply.blocks[0]["text"]) == ([1.1], "[ 1.10 ]")
    with pytest.raises(ToolError, match="Missing"):
        read_body('{"error": "Missing"}', "getPrices", "/prices", "application/json")
