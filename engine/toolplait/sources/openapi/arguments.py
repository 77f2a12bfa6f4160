"""Convert an operation's parameters and request body to tool arguments."""

import re
from collections.abc import Collection
from typing import Any

from toolplait_common.json_schema import Schema

from toolplait.core.tool_names import to_identifier
from toolplait.sources.openapi.document import InvalidDocumentError, Json, OpenAPIDocument
from toolplait.sources.openapi.request_plan import (
    FORM,
    MULTIPART,
    BodyPlan,
    FormFieldPlan,
    ParameterPlan,
    is_json,
    normalize_media_type,
)
from toolplait.sources.openapi.routes import PLACEHOLDER
from toolplait.sources.openapi.schemas import SchemaConverter

_DEFAULT_STYLES = {"path": "simple", "query": "form", "header": "simple", "cookie": "form"}
# Reserved headers, which control authentication, routing or message framing.
_RESERVED_HEADERS = re.compile(
    r"accept|accept-encoding|authorization|connection|content-(?:type|length|encoding)|cookie|expect|host|te|trailer"
    r"|transfer-encoding|upgrade|proxy-.*|x-(?:http-)?method(?:-override)?|x-(?:original|rewrite)-url"
)
# The argument names that every model provider accepts.
_PORTABLE_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_OBJECT_KEYWORDS = {"type", "properties", "required", "allOf", "description", "default", "deprecated"}
_FILE_SCHEMA: Schema = {
    "anyOf": [
        {"type": "string"},
        {
            "type": "object",
            "properties": {key: {"type": "string"} for key in ("text", "base64", "filename", "media_type")},
            "additionalProperties": False,
        },
    ]
}
_FILE_DESCRIPTION = (
    "The file's content, never its path: text, or an object with text or base64, filename and media_type."
)


class ArgumentSchemaBuilder:
    """Builds one operation's input schema and the request plan for each argument."""

    def __init__(self, document: OpenAPIDocument, schemas: SchemaConverter) -> None:
        self._document = document
        self._schemas = schemas
        self._properties: dict[str, Any] = {}
        self._required: list[str] = []
        self._dependent_required: dict[str, list[str]] = {}
        self.parameters: dict[str, ParameterPlan] = {}
        self.body: BodyPlan | None = None

    def build_schema(self) -> Schema:
        constraints = {"required": self._required, "dependentRequired": self._dependent_required}
        object_schema = {"type": "object", "properties": self._properties} | {
            key: constraint for key, constraint in constraints.items() if constraint
        }
        return self._schemas.bundle_definitions(object_schema)

    def add_parameters(self, declared: list[Json], path: str, configured: Collection[tuple[str, str]]) -> None:
        """Add the `declared` parameters, except those in `configured`: the (location, lowercase name) pairs that the
        config sets.
        """
        path_parameters = {parameter.get("name"): parameter for parameter in declared if parameter.get("in") == "path"}
        for name in dict.fromkeys(PLACEHOLDER.findall(path)):
            self._add_parameter(
                {"schema": {"type": "string"}, **path_parameters.get(name, {}), "name": name, "in": "path"}
            )
        for parameter in declared:
            name, location = parameter.get("name"), parameter.get("in")
            if not isinstance(name, str) or location not in _DEFAULT_STYLES:
                raise InvalidDocumentError("one of its parameters has no name, or no valid location under `in`")
            is_reserved = location == "header" and _RESERVED_HEADERS.fullmatch(name.lower())
            if location != "path" and not is_reserved and (location, name.lower()) not in configured:
                self._add_parameter(parameter)

    def _add_parameter(self, declared: Json) -> None:
        name, location = declared["name"], declared["in"]
        media_type, content = next(
            iter(self._document.resolve_references(declared.get("content")).items()), ("", declared)
        )
        schema = self._schemas.convert_schema(self._document.resolve_references(content).get("schema"))
        schema = _add_description(schema, declared.get("description"))
        style = str(declared.get("style") or _DEFAULT_STYLES[location])
        required = location == "path" or declared.get("required") is True
        # A header's default is often the API version, without which the service rejects the request.
        default = schema.get("default") if required or location == "header" else None
        explode = declared.get("explode", style == "form") is True
        resolved = self._schemas.dereference_schema(schema)
        enum_has_slash = any("/" in str(choice) for choice in resolved.get("enum", ()))
        slashes = location == "path" and (enum_has_slash or declared.get("x-multi-segment") is True)
        parameter = ParameterPlan(name, location, style, explode, is_json(media_type), default, slashes)
        if location == "query" and explode and style == "form" and resolved.get("properties"):
            # Each of its keys becomes a parameter of the query.
            schema = {"additionalProperties": False} | resolved
        argument = self._allocate_name(name, location)
        self.parameters[argument] = parameter
        self._add_argument(argument, schema, required and default is None)

    def add_body(self, declared: Json) -> None:
        content = self._document.resolve_references(declared.get("content"))
        if not content:
            return
        media_type = min(content, key=_rank_media_type)
        media = self._document.resolve_references(content[media_type])
        schema = self._schemas.convert_schema(media.get("schema"))
        base_type = normalize_media_type(media_type)
        if "*" in base_type:
            media_type = "application/octet-stream" if self._is_file(schema) else "application/json"
        body = self.body = BodyPlan(
            base_type if base_type in (FORM, MULTIPART) else media_type, declared.get("required") is True
        )
        object_schema = self._merge_object_schema(schema)
        if base_type in (FORM, MULTIPART):
            schema = {"allOf": [schema], "type": "object"} if object_schema is None else object_schema
            self._plan_fields(body, object_schema, self._document.resolve_references(media.get("encoding")))
        elif not is_json(media_type):
            is_text = base_type.startswith("text/") or base_type.endswith(("xml", "yaml"))
            schema, object_schema = (
                {"type": "string", "description": f"As {base_type}."} if is_text else _build_file_schema(None),
                None,
            )
        if object_schema is None or not self._flatten_body(body, object_schema):
            body.argument = self._allocate_name("body", "request")
            self._add_argument(body.argument, _add_description(schema, declared.get("description")), body.required)

    def _flatten_body(self, body: BodyPlan, object_schema: Schema) -> bool:
        """Add each property of `object_schema` as an argument.

        Return False if that would lose information or cause a name collision.
        """
        names = {_sanitize_name(name): name for name in object_schema["properties"]}
        is_closed = object_schema.get("additionalProperties", False) is False and set(object_schema["required"]) <= set(
            names.values()
        )
        if (
            not names
            or not is_closed
            or len(names) < len(object_schema["properties"])
            or names.keys() & self._properties.keys()
        ):
            return False
        body.properties = names
        required = [argument for argument, name in names.items() if name in object_schema["required"]]
        for argument, name in names.items():
            self._add_argument(argument, object_schema["properties"][name], body.required and argument in required)
            if not body.required and (
                co_required := [required_argument for required_argument in required if required_argument != argument]
            ):
                self._dependent_required[argument] = co_required
        return True

    def _merge_object_schema(self, schema: Any, depth: int = 0) -> Schema | None:
        """Merge `schema` and its `allOf` subschemas into one object schema, or return None if that would lose
        constraints.
        """
        schema = self._unwrap_nullable(schema)
        additional_properties = schema.get("additionalProperties")
        is_mergeable = schema.keys() <= _OBJECT_KEYWORDS | {"additionalProperties"}
        if depth > 16 or not is_mergeable or schema.get("type", "object") not in ("object", ["object", "null"]):
            return None
        properties, required = dict(schema.get("properties", {})), list(schema.get("required", ()))
        for subschema in schema.get("allOf", ()):
            if (merged := self._merge_object_schema(subschema, depth + 1)) is None:
                return None
            for name, field in merged["properties"].items():
                properties[name] = (
                    field if properties.get(name, field) == field else {"allOf": [properties[name], field]}
                )
            required += merged["required"]
            additional_properties = (
                merged.get("additionalProperties") if additional_properties is None else additional_properties
            )
        read_only_names = {
            name for name, field in properties.items() if isinstance(field, dict) and field.get("readOnly")
        }
        object_schema = {
            "type": "object",
            "properties": properties,
            "required": sorted(set(required) - read_only_names),
        }
        return (
            object_schema
            if additional_properties is None
            else object_schema | {"additionalProperties": additional_properties}
        )

    def _unwrap_nullable(self, schema: Any) -> Schema:
        resolved = self._schemas.dereference_schema(schema)
        choices = [choice for choice in resolved.get("anyOf", ()) if choice != {"type": "null"}]
        is_single_choice = len(choices) == 1 and resolved.keys() <= {"anyOf", "description", "default"}
        return self._schemas.dereference_schema(choices[0]) if is_single_choice else resolved

    def _plan_fields(self, body: BodyPlan, object_schema: Schema | None, encodings: Json) -> None:
        for name, declared in encodings.items():
            encoding = self._document.resolve_references(declared)
            style = encoding.get("style") or ("form" if "explode" in encoding else None)
            media_type = str(encoding.get("contentType", "")).partition(",")[0].strip()
            explode = encoding.get("explode", style in (None, "form")) is True
            body.fields[name] = FormFieldPlan(
                False, media_type if media_type and "*" not in media_type else None, style, explode
            )
        if object_schema is None or body.media_type != MULTIPART:
            return
        for name, schema in object_schema["properties"].items():
            resolved, description = (
                self._unwrap_nullable(schema),
                self._schemas.dereference_schema(schema).get("description"),
            )
            if self._is_file(resolved):
                object_schema["properties"][name] = _build_file_schema(description)
            elif self._is_file(resolved.get("items")):
                object_schema["properties"][name] = resolved | {"items": _build_file_schema(description)}
            else:
                continue
            body.fields.setdefault(name, FormFieldPlan()).file = True

    def _is_file(self, schema: Any) -> bool:
        schema = self._unwrap_nullable(schema)
        encoding = schema.get("contentEncoding")
        raw = encoding is None and "contentMediaType" in schema and not is_json(schema["contentMediaType"])
        return schema.get("format") == "binary" or encoding == "binary" or raw

    def _allocate_name(self, name: str, location: str) -> str:
        argument = _sanitize_name(name)
        while argument in self._properties:
            argument = to_identifier(f"{location}_{argument}")
        return argument

    def _add_argument(self, argument: str, schema: Any, required: bool) -> None:
        self._properties[argument] = schema
        if required:
            self._required.append(argument)


def _sanitize_name(name: str) -> str:
    return name if _PORTABLE_NAME.fullmatch(name) else to_identifier(re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_"))


def _rank_media_type(media_type: str) -> int:
    base_type = normalize_media_type(media_type)
    ranks = [
        base_type == "application/json",
        is_json(base_type) and "*" not in base_type,
        "*" in base_type,
        base_type == FORM,
        base_type == MULTIPART,
    ]
    return [*ranks, True].index(True)


def _add_description(schema: Any, description: Any) -> Schema:
    annotation = {"description": description} if isinstance(description, str) and description else {}
    return {**(schema if isinstance(schema, dict) else {}), **annotation}


def _build_file_schema(description: str | None) -> Schema:
    return _FILE_SCHEMA | {"description": f"{description or ''} {_FILE_DESCRIPTION}".strip()}
