"""A service that records raw requests, and builders for OpenAPI documents that target it."""

from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse
from toolplait import Engine, OpenAPI


@dataclass
class RecordedRequest:
    method: str
    target: str
    headers: Headers
    body: bytes


class RequestRecorder:
    url = None

    def __init__(self):
        self.requests = []
        self.responses = []

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        target = b"?".join(filter(None, [scope["raw_path"], scope["query_string"]])).decode()
        self.requests.append(RecordedRequest(request.method, target, request.headers, await request.body()))
        await (self.responses.pop(0) if self.responses else JSONResponse({"done": True}))(scope, receive, send)

    def create_engine(self, spec, **settings):
        return Engine(OpenAPI("api", spec=spec, **{"base_url": self.url, "prefix": ""} | settings))

    async def capture_request(self, spec, arguments, **settings):
        """Call the operation `op` of `spec` with `arguments` and return the recorded request."""
        async with self.create_engine(spec, **settings) as engine:
            (await engine.call("op", arguments)).unwrap()
        return self.requests[-1]


def build_document(path="/things", method="get", version="3.1.0", top_level_fields=None, **operation):
    key = "swagger" if version == "2.0" else "openapi"
    return {key: version, "paths": {path: {method: {"operationId": "op", **operation}}}, **(top_level_fields or {})}


def build_json_body(schema, required=True):
    return {"required": required, "content": {"application/json": {"schema": schema}}}
