"""The OpenAPI 3.1 description of the REST routes."""

from collections.abc import Iterable
from typing import Any

import msgspec
from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.references import is_local_pointer
from toolplait_common.json_schema.transforms import normalize_references, transform_schema
from toolplait_common.json_schema.traversal import collect_applicable_schemas

from toolplait.calls.run import Caller
from toolplait.core.json_codec import encode, truncate_text
from toolplait.core.tool import Tool
from toolplait.engine.engine import get_runtime
from toolplait.serving.service import ToolService
from toolplait.serving.status_codes import HTTP_STATUSES

_SCHEMA_REF_PREFIX = "#/components/schemas/"
_REJECTION_REASONS = {
    400: "a body that is not JSON",
    401: "no valid token",
    413: "a body that is too large",
    421: "a foreign Host",
}
_IDEMPOTENCY_KEY_PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeated call with this key has no additional effect and returns the first result.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 255, "pattern": "^[!-~]+$"},
}
_FAILURE_SCHEMA = {
    "type": "object",
    "required": ["ok", "error"],
    "properties": {
        "ok": {"const": False},
        "value": {"type": "null"},
        "error": {
            "type": "object",
            "required": ["code", "message"],
            "properties": {"code": {"type": "string", "enum": list(HTTP_STATUSES)}, "message": {"type": "string"}},
        },
        "run_id": {"type": ["string", "null"]},
    },
}


def build_openapi_document(service: ToolService, caller: Caller, base_url: str, *, secured: bool) -> dict[str, Any]:
    """Return the OpenAPI document for the tools that `caller` may call."""
    key = ("openapi", service.settings.mode, caller.tools, secured)
    routes = get_runtime(service.engine).catalog.get_view(
        key, lambda: _encode_route_sections(service, service.get_callable_tools(caller).values(), secured)
    )
    info = {"title": service.settings.name, "version": service.version}
    if service.settings.description:
        info["description"] = service.settings.description
    return {"openapi": "3.1.0", "info": info, "servers": [{"url": base_url}], **routes}


def _encode_route_sections(service: ToolService, tools: Iterable[Tool], secured: bool) -> dict[str, msgspec.Raw]:
    """Return the encoded sections of the document that depend on the catalog."""
    schemas: dict[str, Any] = {"Failure": _FAILURE_SCHEMA}
    failures = {}
    for status in sorted({*HTTP_STATUSES.values(), *_REJECTION_REASONS}):
        reasons = [
            *(f"`{code}`" for code in HTTP_STATUSES if HTTP_STATUSES[code] == status),
            *filter(None, [_REJECTION_REASONS.get(status)]),
        ]
        failures[str(status)] = {
            "description": ", ".join(reasons),
            **_build_json_content({"$ref": f"{_SCHEMA_REF_PREFIX}Failure"}),
        }
    error_responses = {status: {"$ref": f"#/components/responses/{status}"} for status in failures}
    paths = {}
    for tool in tools:
        value = _embed_schema(service.get_tool_adapter(tool.name).value_schema or {}, f"{tool.name}.value", schemas)
        paths[f"/tools/{tool.name}"] = {
            "post": {
                "operationId": tool.name,
                "summary": truncate_text(tool.description.partition("\n")[0], 120),
                "description": tool.description,
                "tags": [tool.source],
                "deprecated": bool(tool.settings.deprecated),
                "x-toolplait-effect": tool.effect,
                "parameters": [{"$ref": "#/components/parameters/IdempotencyKey"}],
                "requestBody": {
                    "required": True,
                    **_build_json_content(
                        _embed_schema(_build_closed_input_schema(tool), f"{tool.name}.arguments", schemas)
                    ),
                },
                "responses": {
                    "200": {"description": "The tool's result.", **_build_json_content(_build_success_schema(value))},
                    **error_responses,
                },
            }
        }
    components: dict[str, Any] = {
        "schemas": schemas,
        "responses": failures,
        "parameters": {"IdempotencyKey": _IDEMPOTENCY_KEY_PARAMETER},
    }
    sections: dict[str, Any] = {"paths": paths, "components": components}
    if secured:
        components["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
        sections["security"] = [{"bearer": []}]
    return {name: msgspec.Raw(encode(node)) for name, node in sections.items()}


def _build_json_content(schema: Schema) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _build_success_schema(value: Schema) -> Schema:
    blocks = {"type": "array", "items": {"type": "object"}, "description": "MCP content, if some of it is not text."}
    return {
        "type": "object",
        "required": ["ok", "value", "run_id"],
        "properties": {
            "ok": {"const": True},
            "value": value,
            "error": {"type": "null"},
            "run_id": {"type": "string"},
            "blocks": blocks,
        },
    }


def _build_closed_input_schema(tool: Tool) -> Schema:
    """Return the input schema of `tool`, with unlisted arguments forbidden where the call pipeline rejects them."""
    schema = {"type": "object", **tool.input_schema}
    is_single_schema = len(list(collect_applicable_schemas(schema))) == 1 and "unevaluatedProperties" not in schema
    complete = set(schema.get("required", ())) <= schema.get("properties", {}).keys()
    return {"additionalProperties": False, **schema} if is_single_schema and complete else schema


def _embed_schema(schema: Schema, name: str, schemas: dict[str, Any]) -> Schema:
    """Return `schema` for use in the OpenAPI document.

    A schema with references is moved to `schemas`, with the references rewritten.
    """
    references = []

    def rewrite_references(rewritten: Schema, node: Schema) -> None:
        rewritten.pop("$schema", None)
        rewritten.pop("$id", None)
        if isinstance(rewritten.get("items"), list):
            # A tuple schema in the syntax of drafts before 2020-12.
            rewritten["prefixItems"], rewritten["items"] = rewritten["items"], rewritten.pop("additionalItems", True)
        if is_local_pointer(reference := str(node.get("$ref"))):
            rewritten["$ref"] = f"{_SCHEMA_REF_PREFIX}{name}{reference[1:]}"
            references.append(reference)

    embedded = transform_schema(normalize_references(schema), rewrite_references)
    if not references:
        return embedded
    schemas[name] = embedded
    return {"$ref": f"{_SCHEMA_REF_PREFIX}{name}"}
