"""The operations of an OpenAPI document as a source."""

from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import anyio
import httpx2
import msgspec

from toolplait.calls.result_conversion import build_invalid_result_error
from toolplait.calls.source import SourceProblem
from toolplait.config.openapi import OpenAPISection
from toolplait.core.errors import ConfigError, ToolError
from toolplait.core.tool import Tool
from toolplait.core.tool_settings import ToolSettings
from toolplait.core.validation import parse_model
from toolplait.sources.openapi.document import InvalidDocumentError, OpenAPIDocument
from toolplait.sources.openapi.operations import EFFECTS_BY_METHOD, APIOperation, ToolDefinitionBuilder, iter_operations
from toolplait.sources.openapi.request import build_request
from toolplait.sources.openapi.request_plan import RequestPlan
from toolplait.sources.openapi.response import InferredType, infer_result_type, read_response
from toolplait.sources.openapi.routes import RouteTable
from toolplait.sources.openapi.service import ServiceClient
from toolplait.sources.pins.lockfile import Definition, Definitions, get_lock_path
from toolplait.sources.pins.source import PinnedSource
from toolplait.telemetry.propagation import build_trace_headers
from toolplait.transport.http_client import redact_library_logs
from toolplait.transport.result_decoding import MalformedResponseError

if TYPE_CHECKING:
    from toolplait.calls.context import Context
    from toolplait.calls.runtime import CallRuntime
    from toolplait.config.config import ProjectConfig


_MAX_BACKOFF_SECONDS = 30.0
_DEFAULT_SETTINGS, _DEPRECATED_SETTINGS = ToolSettings(), ToolSettings(deprecated=True)


def _format_sentence(error: Exception) -> str:
    return str(error) if str(error).endswith((".", "?")) else f"{error}."


class OpenAPI(PinnedSource):
    """A source that publishes a tool for each operation of a Swagger 2 or OpenAPI 3 document.

    Args:
        name: The source name, which is the default prefix of its tool names.
        spec: A file path, a URL, or the parsed document.
        lock: The path of a lock file that pins the tool definitions.
        **settings: The keys of an entry under `openapi:` in the config.

    Raises:
        ConfigError: If a setting is unknown or invalid.
    """

    kind = "openapi"

    def __init__(self, name: str, spec: Any = None, *, lock: str | Path | None = None, **settings: Any) -> None:
        settings |= {} if spec is None else {"spec": str(spec) if isinstance(spec, Path) else spec}
        self._section = section = parse_model(OpenAPISection, settings, f'OpenAPI("{name}")')
        super().__init__(name, section, lock)
        self._directory = Path.cwd()
        self._service: ServiceClient | None = None
        self._routes: RouteTable | None = None
        for url in filter(None, (section.base_url, section.spec_url)):
            self._credentials.add_secrets_from_url(url)

    @classmethod
    def from_section(cls, name: str, section: OpenAPISection, config: ProjectConfig) -> Self:
        """Create the source for an entry under `openapi:`.

        Args:
            name: The key of the entry.
            section: The parsed entry.
            config: The config, whose path determines the lock file and the base of relative paths.

        Returns:
            The new source.
        """
        source = cls(name, lock=get_lock_path(config.path), **section.model_dump(exclude_unset=True))
        source._directory = config.directory
        return source

    async def _connect_upstream(self, runtime: CallRuntime) -> None:
        service = self._service = ServiceClient(self._section, self._directory, self._credentials)
        self._routes, self._load_lock = None, anyio.Lock()
        backoff = 0.25
        try:
            while not await self._load_document(service):
                await anyio.sleep(backoff)
                backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)
            return await anyio.sleep_forever()
        finally:
            self._service = None
            with anyio.CancelScope(shield=True):
                await service.aclose()

    async def _load_document(self, service: ServiceClient) -> bool:
        """Load the OpenAPI document and return whether loading succeeded.

        Raise `ConfigError` for an invalid local file. An invalid remote document is only reported, since it may be
        fixed later.
        """
        timeout = self._section.start_timeout
        async with self._load_lock:
            try:
                if self._routes is None:
                    with anyio.fail_after(timeout if self._section.spec_url else None):
                        with redact_library_logs(self._credentials):
                            document = await service.load_document()
                    self._import_operations(document, service)
            except (InvalidDocumentError, httpx2.InvalidURL) as error:
                if self._section.spec_url is None:
                    raise ConfigError(f"openapi.{self.name}: {_format_sentence(error)}") from None
                self._report_upstream_unavailable(_format_sentence(error))
            except ToolError as error:
                self._report_upstream_unavailable(error.message)
            except TimeoutError:
                self._report_upstream_unavailable(f"its document did not arrive within {timeout:g} s (start_timeout).")
        return self._routes is not None

    def _import_operations(self, document: OpenAPIDocument, service: ServiceClient) -> None:
        section, errors = self._section, list[str]()
        has_api_key = section.auth is not None and section.auth.api_key is not None
        builder = ToolDefinitionBuilder(
            document, service.configured_parameters, has_base_url=bool(section.base_url), has_api_key=has_api_key
        )
        operations = self._assign_unique_names(list(iter_operations(document, errors)))
        labels = {
            key: self._build_labels(key, operation.method, operation.path, operation.tags)
            for key, operation in operations.items()
        }
        all_labels = [label for operation_labels in labels.values() for label in operation_labels]
        if section.spec_url is None and (
            unmatched := section.describe_unmatched_pattern("exclude", all_labels)
            or section.describe_unmatched_pattern("include", all_labels)
        ):
            raise InvalidDocumentError(unmatched)
        problems = [SourceProblem(f"{self.name}: {message}", self.tool_name("")) for message in errors]
        definitions: Definitions = {}
        for key, operation in operations.items():
            try:
                if section.is_tool_selected(*labels[key]):
                    definitions[key] = builder.build_definition(operation)
            except InvalidDocumentError as error:
                problems.append(SourceProblem(f'"{self.tool_name(key)}" is skipped: {error}.', self.tool_name(key)))
        for server in {definition["request"].get("server") for definition in definitions.values()}:
            service.get_base_url(server)
        self._routes = RouteTable((operation.method, operation.path) for operation in operations.values())
        self._update_definitions(definitions, all_labels, problems)

    def _assign_unique_names(self, operations: list[APIOperation]) -> dict[str, APIOperation]:
        """Key `operations` by name, with a numeric suffix for duplicates, since published documents repeat
        operationIds.
        """
        operations_by_name: dict[str, APIOperation] = {}
        used_names = set()
        for operation in operations:
            key, suffix = operation.name, 1
            while self.tool_name(key) in used_names:
                suffix += 1
                key = f"{operation.name}_{suffix}"
            used_names.add(self.tool_name(key))
            operations_by_name[key] = operation
        return operations_by_name

    def _build_labels(self, key: str, method: str, path: str, tags: list[str]) -> list[str]:
        return [key, self.tool_name(key), path, f"{method} {path}", *(f"tag:{tag}" for tag in tags)]

    def _parse_plan(self, key: str, definition: Definition) -> RequestPlan:
        try:
            return msgspec.convert(definition.get("request"), RequestPlan)
        except msgspec.ValidationError as error:
            raise ConfigError(f"{self.lock}: {key}: {error}. Delete the file and run `toolplait pin`.") from None

    def _is_tool_selected(self, key: str) -> bool:
        definition = self._accepted[key]
        plan = self._parse_plan(key, definition)
        return self._section.is_tool_selected(
            *self._build_labels(key, plan.method, plan.path, definition.get("tags", []))
        )

    def _build_tool(self, key: str, definition: Definition) -> Tool:
        plan = self._parse_plan(key, definition)
        for parameter in plan.parameters.values():
            parameter.slashes |= any(fnmatchcase(parameter.name, pattern) for pattern in self._section.slashes)
        return Tool(
            name=self.tool_name(key),
            handler=partial(self._call_tool, key, plan, infer_result_type(key, plan, definition)),
            takes_context=True,
            description=definition.get("description", ""),
            input_schema=definition.get("inputSchema", {}),
            output_schema=definition.get("outputSchema"),
            effect=EFFECTS_BY_METHOD.get(plan.method, "write"),
            annotations={"destructiveHint": True} if plan.method == "DELETE" else {},
            source=self.name,
            origin=f"{self.name}'s {plan.method} {plan.path}",
            gate=self._limiter,
            credentials=self._credentials.result_secrets,
            settings=_DEPRECATED_SETTINGS if definition.get("deprecated") else _DEFAULT_SETTINGS,
        )

    async def _call_tool(
        self, key: str, plan: RequestPlan, result_type: InferredType, arguments: dict[str, Any], call: Context
    ) -> Any:
        service = self._service
        if service is not None and self._routes is None:
            with anyio.move_on_after(0.9 * (call.timeout or call.entry.timeout)):
                await self._load_document(service)
        if service is None or self._routes is None:
            raise ToolError(self.failure or f"{self.name} is not connected.", code="unavailable", sent=False)
        self._check_definition_unchanged(key)
        api_key = self._section.auth.api_key if self._section.auth else None
        try:
            request = build_request(
                service.client, plan, arguments, service.get_base_url(plan.server), self._routes, api_key
            )
            request.headers.update(build_trace_headers(call))
            with redact_library_logs(self._credentials):
                response, body = await service.send_authenticated_request(request, call.run.runtime.limits.result_size)
            return read_response(
                request,
                response,
                body,
                self._credentials,
                write=call.entry.tool.effect == "write",
                result_type=call.entry.settings.result or result_type,
            )
        except MalformedResponseError as error:
            raise build_invalid_result_error(call, error) from None
        except ToolError as error:
            raise self._credentials.redact_error(error) from None
