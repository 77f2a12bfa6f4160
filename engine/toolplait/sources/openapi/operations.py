"""Convert a document's operations to tool definitions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from toolplait_common.json_schema import Schema

from toolplait.core.tool_settings import Effect
from toolplait.sources.openapi import swagger
from toolplait.sources.openapi.arguments import ArgumentSchemaBuilder
from toolplait.sources.openapi.document import InvalidDocumentError, Json, OpenAPIDocument
from toolplait.sources.openapi.request_plan import ApiKey, RequestPlan, is_json
from toolplait.sources.openapi.routes import PLACEHOLDER
from toolplait.sources.openapi.schemas import SchemaConverter
from toolplait.sources.pins.lockfile import Definition

# TRACE is deliberately omitted: it echoes the request, including credentials.
EFFECTS_BY_METHOD: dict[str, Effect] = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS", "QUERY"), "read"),
    **dict.fromkeys(("PUT", "DELETE"), "idempotent"),
    **dict.fromkeys(("POST", "PATCH"), "write"),
}


@dataclass(frozen=True, slots=True)
class APIOperation:
    """One HTTP method on one path of an OpenAPI document."""

    method: str
    path: str
    path_item: Json
    declaration: Json

    @property
    def name(self) -> str:
        if operation_id := self.declaration.get("operationId"):
            return str(operation_id)
        tokens = re.findall(r"[A-Za-z0-9]+", re.sub(r"\{", "by/", self.path))
        return "_".join([self.method.lower(), *tokens])

    @property
    def tags(self) -> list[str]:
        tags = self.declaration.get("tags")
        return list(map(str, tags)) if isinstance(tags, list) else []


def iter_operations(document: OpenAPIDocument, errors: list[str]) -> Iterator[APIOperation]:
    """Yield the operations of `document`, and append a message to `errors` for each invalid path."""
    for path, declared in (document.data.get("paths") or {}).items():
        try:
            item = {} if path.startswith("x-") else document.resolve_references(declared)
            for method in item:
                if method.upper() in EFFECTS_BY_METHOD:
                    yield APIOperation(
                        method.upper(), f"/{path.removeprefix('/')}", item, document.resolve_references(item[method])
                    )
        except InvalidDocumentError as error:
            errors.append(f"{path} is skipped: {error}.")


class ToolDefinitionBuilder:
    """Builds tool definitions from operations.

    `configured` holds the (location, lowercase name) of each parameter that the config sets.
    """

    def __init__(
        self, document: OpenAPIDocument, configured: set[tuple[str, str]], *, has_base_url: bool, has_api_key: bool
    ) -> None:
        self._document = document
        self._configured = configured
        self._has_base_url = has_base_url
        self._request_schemas = SchemaConverter(document, "readOnly")
        self._response_schemas = SchemaConverter(document, "writeOnly")
        resolve_references = document.resolve_references
        schemes = document.data.get("securityDefinitions") or resolve_references(document.data.get("components")).get(
            "securitySchemes"
        )
        self._api_keys = {
            name: ApiKey(str(scheme.get("name")), str(scheme.get("in")))
            for name, scheme in (
                (name, resolve_references(declaration)) for name, declaration in resolve_references(schemes).items()
            )
            if has_api_key and scheme.get("type") == "apiKey"
        }
        if has_api_key and not self._api_keys:
            raise InvalidDocumentError(
                "auth.api_key is set, but the OpenAPI document defines no apiKey security scheme. "
                "Put the key under headers."
            )

    def build_definition(self, operation: APIOperation) -> Definition:
        """Return the tool definition for `operation`. Raise `InvalidDocumentError` if the operation is invalid."""
        try:
            return self._convert_operation(operation)
        except (TypeError, AttributeError, KeyError, RecursionError, msgspec.ValidationError) as error:
            # The document is unvalidated JSON, so any field can have the wrong type.
            raise InvalidDocumentError(
                f"the operation does not follow the OpenAPI specification ({type(error).__name__}: {error})"
            ) from None

    def _convert_operation(self, operation: APIOperation) -> Definition:
        document, declared = self._document, operation.declaration
        all_parameters = map(
            document.resolve_references,
            [*(operation.path_item.get("parameters") or ()), *(declared.get("parameters") or ())],
        )
        parameters = list(
            {(parameter.get("in"), parameter.get("name")): parameter for parameter in all_parameters}.values()
        )
        if document.is_swagger:
            declared, parameters = swagger.upgrade_operation(document, declared, parameters)
        api_key = self._select_api_key(declared)
        configured = self._configured | ({(api_key.place, api_key.name.lower())} if api_key else set())
        arguments = ArgumentSchemaBuilder(document, self._request_schemas)
        arguments.add_parameters(parameters, operation.path, configured)
        arguments.add_body(document.resolve_references(declared.get("requestBody")))
        responses = document.resolve_references(declared.get("responses")).items()
        contents = [
            document.resolve_references(response).get("content") or {}
            for status, response in responses
            if status[:1] == "2"
        ]
        media_types = sorted({media_type for content in contents for media_type in content})
        plan = RequestPlan(
            method=operation.method,
            path=operation.path,
            server=None if self._has_base_url else self._get_server_url(operation),
            accept=", ".join([media_type for media_type in media_types if is_json(media_type)] or media_types) or None,
            parameters=arguments.parameters,
            body=arguments.body,
            api_key=api_key,
        )
        fields = {
            "description": _build_description(operation),
            "inputSchema": arguments.build_schema(),
            "outputSchema": None if operation.method == "HEAD" else self._build_output_schema(contents),
            "tags": operation.tags,
            "deprecated": operation.declaration.get("deprecated") is True,
            "request": msgspec.to_builtins(plan),
        }
        msgspec.convert(fields["request"], RequestPlan)
        return {name: value for name, value in fields.items() if value}

    def _select_api_key(self, declared: Json) -> ApiKey | None:
        if not self._api_keys:
            return None
        scheme_names = [
            name
            for requirement in declared.get("security", self._document.data.get("security")) or ()
            for name in requirement
        ]
        return next(self._api_keys[name] for name in (*scheme_names, *self._api_keys) if name in self._api_keys)

    def _get_server_url(self, operation: APIOperation) -> str:
        if self._document.is_swagger:
            return swagger.get_server_url(self._document)
        scopes = (operation.declaration, operation.path_item, self._document.data)
        server: Json = next((scope["servers"][0] for scope in scopes if scope.get("servers")), {"url": "/"})
        variables = server.get("variables") or {}
        return PLACEHOLDER.sub(lambda match: str(variables.get(match[1], {}).get("default", match[0])), server["url"])

    def _build_output_schema(self, contents: list[Json]) -> Schema | None:
        """Return the output schema, or None unless every success response is JSON with a declared schema."""
        choices: list[Any] = []
        try:
            for content in contents:
                media_type = next((media_type for media_type in content if is_json(media_type)), None)
                schema = media_type and self._response_schemas.convert_schema(
                    self._document.resolve_references(content[media_type]).get("schema")
                )
                if not self._response_schemas.dereference_schema(schema):
                    return None
                choices += [] if schema in choices else [schema]
            if not choices:
                return None
            combined = (
                self._response_schemas.dereference_schema(choices[0]) if len(choices) == 1 else {"anyOf": choices}
            )
            return self._response_schemas.bundle_definitions(combined)
        except InvalidDocumentError:
            return None


def _build_description(operation: APIOperation) -> str:
    texts = [operation.declaration.get(key) or operation.path_item.get(key) for key in ("summary", "description")]
    summary, detail = (text.strip() if isinstance(text, str) else "" for text in texts)
    paragraphs = [detail] if detail.startswith(summary.rstrip(".")) else [summary, detail]
    return "\n\n".join(filter(None, paragraphs)) or f"{operation.method} {operation.path}"
