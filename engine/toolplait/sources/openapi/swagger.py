"""Convert Swagger 2 operations to OpenAPI 3."""

from typing import Any

from toolplait.sources.openapi.document import Json, OpenAPIDocument
from toolplait.sources.openapi.request_plan import FORM, MULTIPART

_STYLES = {"csv": "form", "ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited", "multi": "form"}


def upgrade_operation(document: OpenAPIDocument, operation: Json, parameters: list[Json]) -> tuple[Json, list[Json]]:
    """Return the Swagger 2 `operation` and its `parameters` in OpenAPI 3 form."""
    consumes = operation.get("consumes") or document.data.get("consumes") or []
    produces = operation.get("produces") or document.data.get("produces") or ["application/json"]
    upgraded: Json = operation | {"responses": {}}
    for status, response in document.resolve_references(operation.get("responses")).items():
        schema = document.resolve_references(response).get("schema")
        upgraded["responses"][status] = {
            "content": {media_type: {"schema": schema} for media_type in produces if schema}
        }
    for body in (parameter for parameter in parameters if parameter.get("in") == "body"):
        media_types = [media_type for media_type in consumes if media_type not in (FORM, MULTIPART)] or [
            "application/json"
        ]
        upgraded["requestBody"] = body | {
            "content": {media_type: {"schema": body.get("schema")} for media_type in media_types}
        }
    if fields := [parameter for parameter in parameters if parameter.get("in") == "formData"]:
        upgraded["requestBody"] = _build_form_body(fields, consumes)
    non_body_parameters = [parameter for parameter in parameters if parameter.get("in") not in ("body", "formData")]
    return upgraded, [
        parameter | _convert_collection_format(parameter) | {"schema": parameter.get("schema") or parameter}
        for parameter in non_body_parameters
    ]


def _convert_collection_format(parameter: Json) -> Json:
    collection_format = parameter.get("collectionFormat", "csv")
    is_query_or_form = parameter.get("in") in ("query", "formData")
    style = _STYLES.get(collection_format, "form")
    return {
        "style": style if is_query_or_form or style != "form" else "simple",
        "explode": is_query_or_form and collection_format == "multi",
    }


def _build_form_body(fields: list[Json], consumes: list[Any]) -> Json:
    has_file = any(parameter.get("type") == "file" for parameter in fields)
    media_type = MULTIPART if has_file or (MULTIPART in consumes and FORM not in consumes) else FORM
    required = [parameter["name"] for parameter in fields if parameter.get("required")]
    schema = {
        "type": "object",
        "properties": {parameter["name"]: parameter for parameter in fields},
        "required": required,
    }
    encoding = {
        parameter["name"]: _convert_collection_format(parameter)
        for parameter in fields
        if parameter.get("type") == "array"
    }
    return {"required": bool(required), "content": {media_type: {"schema": schema, "encoding": encoding}}}


def get_server_url(document: OpenAPIDocument) -> str:
    """Return the server URL from the `schemes`, `host` and `basePath` of `document`."""
    path, host = document.data.get("basePath") or "/", document.data.get("host")
    schemes = document.data.get("schemes") or []
    scheme = "" if not schemes else "https:" if "https" in schemes else "http:"
    return f"{scheme}//{host}{path}" if host else str(path)
