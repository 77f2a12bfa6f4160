"""An upstream MCP server as a source."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import anyio

from toolplait.calls.result_conversion import build_invalid_result_error
from toolplait.config.mcp import MCPSection
from toolplait.core.errors import ToolError
from toolplait.core.json_codec import to_text, truncate_text
from toolplait.core.results import Result
from toolplait.core.tool import Tool
from toolplait.core.validation import parse_model
from toolplait.sources.mcp.connection import ServerConnection
from toolplait.sources.mcp.decoding import (
    ResultDecoder,
    get_input_schema,
    get_value_schema,
    infer_effect,
    read_definitions,
)
from toolplait.sources.mcp.elicitation import ElicitationCallback
from toolplait.sources.mcp.launch_command import build_child_ancestry
from toolplait.sources.mcp.session import CURRENT_PROTOCOL_VERSION, UpstreamSession
from toolplait.sources.mcp.transport import ConnectionLostError, UpstreamRPCError
from toolplait.sources.mcp.watchdog import CURRENT_DELIVERY, DeliveryState
from toolplait.sources.pins.lockfile import Definition, get_lock_path
from toolplait.sources.pins.source import PinnedSource
from toolplait.telemetry.propagation import build_trace_meta
from toolplait.transport.jsonrpc import Json
from toolplait.transport.result_decoding import MalformedResponseError

if TYPE_CHECKING:
    from toolplait.calls.context import Context
    from toolplait.calls.runtime import CallRuntime
    from toolplait.config.config import ProjectConfig

# The errors with which SDKs, in a server or proxy, report an interrupted request rather than a rejected one.
_INTERRUPTION_ERRORS = {(-32000, "Connection closed"), (-32001, "Request timed out")}
_STEP_NAME = re.compile(r"[A-Za-z_][\w.:-]{0,63}")
_ENVELOPE_KEYS = ("resultType", "ttlMs", "cacheScope")


def _request_user_input(
    call: Context, used_keys: set[str], message: str, form: Json | None, key: str | None
) -> Awaitable[Result]:
    # A reused key identifies a new elicitation request, which needs a separate step.
    step = key if key is not None and key not in used_keys and _STEP_NAME.fullmatch(key) else None
    used_keys.add(step or "")
    return call.ask(message, form=form, step=step)


class MCP(PinnedSource):
    """A source that publishes the tools of an upstream MCP server.

    Either start a server with `command`, `args`, `env` and `cwd`, or connect to one with `url`, `headers` and `auth`.

    Args:
        name: The source name, which is the default prefix of its tool names.
        lock: The path of a lock file that pins the tool definitions.
        **settings: The keys of an entry under `mcpServers:` in the config.

    Raises:
        ConfigError: If a setting is unknown or invalid.
    """

    kind = "mcpServers"

    def __init__(self, name: str, *, lock: str | Path | None = None, **settings: Any) -> None:
        self._section = section = parse_model(MCPSection, settings, f'MCP("{name}")')
        super().__init__(name, section, lock, writes_alone=section.url is None and section.concurrency is None)
        self.capabilities: Json = {}
        # Callbacks that receive resource and prompt notifications as (method, params). They must not raise.
        self.watchers: list[Callable[[str, Json], None]] = []
        self._config_path: Path | None = None
        self._connection: ServerConnection | None = None
        self._last_session: UpstreamSession | None = None
        self._listings: dict[str, list[Json]] = {}
        if section.url is not None:
            self._credentials.add_secrets_from_url(section.url)

    @classmethod
    def from_section(cls, name: str, section: MCPSection, config: ProjectConfig) -> Self:
        """Create the source for an entry under `mcpServers:`.

        Args:
            name: The key of the entry.
            section: The parsed entry.
            config: The config, whose path determines the lock file and the working directory.

        Returns:
            The new source.
        """
        source = cls(name, lock=get_lock_path(config.path), **section.model_dump(exclude_unset=True))
        source._config_path = config.path
        return source

    async def _connect_upstream(self, runtime: CallRuntime) -> None:
        self._timeout, self._deadlines = runtime.limits.call_timeout, runtime.deadlines
        self._connection = ServerConnection(
            self.name,
            self._section,
            self._credentials,
            directory=Path.cwd() if self._config_path is None else self._config_path.parent,
            ancestry=build_child_ancestry(self._config_path),
            result_size=runtime.limits.result_size,
            on_tools=self._handle_tool_list,
            on_down=self._report_upstream_unavailable,
            on_notification=self._handle_notification,
        )
        try:
            await self._connection.maintain_connection()
        finally:
            self._connection = None

    def _handle_tool_list(self, session: UpstreamSession, tools: list[Any]) -> None:
        definitions, problems = read_definitions(self.name, tools, self.tool_name)
        session.transport.input_schemas = {
            key: definition.get("inputSchema") for key, definition in definitions.items()
        }
        self.capabilities = session.capabilities
        labels = [*definitions, *map(self.tool_name, definitions)]
        self._update_definitions(
            {key: definition for key, definition in definitions.items() if self._is_tool_selected(key)},
            labels,
            problems,
        )
        if session is not self._last_session:
            self._last_session = session
            for capability in session.capabilities.keys() & {"resources", "prompts"}:
                self._handle_notification(f"notifications/{capability}/list_changed", {})

    def _is_tool_selected(self, key: str) -> bool:
        return self._section.is_tool_enabled(key, f"{self.name}_{key}") and self._section.is_tool_selected(
            key, self.tool_name(key)
        )

    def _build_tool(self, key: str, definition: Definition) -> Tool:
        annotations = definition.get("annotations", {})
        return Tool(
            name=self.tool_name(key),
            handler=partial(self._call_tool, key, ResultDecoder(key, definition)),
            takes_context=True,
            description=definition.get("description", ""),
            input_schema=get_input_schema(definition),
            output_schema=get_value_schema(definition),
            effect=infer_effect(annotations),
            annotations=annotations,
            source=self.name,
            origin=f"{self.name}'s {truncate_text(key, 80)!r}",
            gate=self._limiter,
            credentials=self._credentials.result_secrets,
        )

    async def _call_tool(self, key: str, decoder: ResultDecoder, arguments: Json, call: Context) -> Any:
        token = CURRENT_DELIVERY.set(delivery := DeliveryState())
        try:
            return await self._send_call(key, decoder, arguments, call, delivery)
        except asyncio.CancelledError:
            if not (delivery.in_transit or delivery.acknowledged):
                self._check_unsent_call_deadline(call)
            raise
        finally:
            CURRENT_DELIVERY.reset(token)

    def _check_unsent_call_deadline(self, call: Context) -> None:
        task = asyncio.current_task()
        assert task is not None
        try:
            self._deadlines.check_call_expiry(call, task)
        except ToolError as error:
            message = f"{error.message} {self.name} did not read the request, which was withdrawn."
            raise ToolError(message, code="timeout", sent=False) from None

    async def _send_call(
        self,
        key: str,
        decoder: ResultDecoder,
        arguments: Json,
        call: Context,
        delivery: DeliveryState,
        can_retry: bool = True,
    ) -> Any:
        connection, timeout = self._require_connection(), call.timeout or call.entry.timeout
        # Shorter than the call's timeout, so that the error reports that the server was still starting.
        session = connection.session or await connection.wait_for_session(0.9 * timeout)
        self._check_definition_unchanged(key)
        params: Json = {"name": key, "arguments": arguments}
        if trace := build_trace_meta(
            call, CURRENT_PROTOCOL_VERSION if session.uses_current_protocol else str(session.transport.version)
        ):
            params["_meta"] = trace
        ask = partial(_request_user_input, call, set())

        session.watchdog.add_call(delivery)
        delivery.in_transit = True
        try:
            if call.reports_progress:
                result = await session.send_request_with_progress("tools/call", params, ask, call.run, call.progress)
            else:
                result = await session.send_request("tools/call", params, ask, call.run)
            return decoder.decode_result(result, call.entry.settings.result, session.capabilities)
        except asyncio.CancelledError:
            session.watchdog.request_probe(timeout)
            raise
        except MalformedResponseError as error:
            raise build_invalid_result_error(call, error) from None
        except ToolError as error:
            if isinstance(error, ConnectionLostError):
                connection.invalidate_session(session)
            if not (can_retry and isinstance(error, ConnectionLostError) and not error.sent):
                raise self._build_caller_error(error) from None
        finally:
            session.watchdog.remove_call(delivery)
        delivery.in_transit = False
        return await self._send_call(key, decoder, arguments, call, delivery, can_retry=False)

    def _require_connection(self) -> ServerConnection:
        if self._connection is None:
            raise ToolError(f"{self.name} is not connected.", code="unavailable", sent=False)
        return self._connection

    def _build_caller_error(self, error: ToolError) -> ToolError:
        # The SDK wraps an HTTP rejection in a connection error, which would mark a rejected write as `outcome_unknown`.
        error.__context__ = None
        message = error.message
        if isinstance(error, UpstreamRPCError):
            if (error.rpc_code, message) in _INTERRUPTION_ERRORS:
                return ToolError(f"The request to {self.name} was interrupted: {message}.", code="unavailable")
            error.data = self._credentials.redact_value(error.data)
            message += f" ({to_text(error.data)})" if error.data else ""
        elif isinstance(error, ConnectionLostError | MalformedResponseError) or (
            error.code == "tool_error" and not error.sent
        ):
            message = f"{self.name}: {message}"
        error.message = message
        return self._credentials.redact_error(error)

    async def send_request(self, method: str, params: Json, ask: ElicitationCallback | None = None) -> Json:
        """Forward a resource or prompt request to the server.

        Args:
            method: The JSON-RPC method, such as `resources/read`.
            params: The request parameters. `_meta` and null values are dropped.
            ask: The callback that answers the server's elicitation requests.

        Returns:
            The result, without protocol envelope fields.

        Raises:
            ToolError: If the request fails. A JSON-RPC error raises the subclass `UpstreamRPCError`.
        """
        params = {key: value for key, value in params.items() if key != "_meta" and value is not None}
        result: Json = await self._run_action_with_session(lambda session: session.send_request(method, params, ask))
        if isinstance(result.get("_meta"), dict):
            result["_meta"].pop("io.modelcontextprotocol/serverInfo", None)
        return {key: value for key, value in result.items() if key not in _ENVELOPE_KEYS and (key != "_meta" or value)}

    async def list_items(self, kind: str) -> list[Json]:
        """List the server's prompts, resources or resource templates.

        Args:
            kind: `prompts`, `resources` or `resourceTemplates`.

        Returns:
            The items of all pages, or an empty list if the server is unavailable.
        """
        capability = "prompts" if kind == "prompts" else "resources"
        if capability not in self.capabilities or self.failure is not None:
            return []
        listings = self._listings
        if kind in listings:
            return listings[kind]
        try:
            items = await self._run_action_with_session(lambda session: session.list_items(kind))
        except ToolError:
            return []
        items = [item for item in items if isinstance(item, dict)]
        if self._last_session is not None and self._last_session.has_feature(capability, "listChanged"):
            listings[kind] = items
        return list(items)

    async def subscribe_resource(self, uri: str) -> None:
        """Notify `watchers` of changes to a resource until a matching `unsubscribe_resource` call.

        Args:
            uri: The resource URI.

        Raises:
            ToolError: If the server is unavailable or rejects the subscription.
        """
        connection = self._require_connection()
        connection.subscriptions[uri] += 1
        if connection.subscriptions[uri] == 1:
            try:
                await self._run_action_with_session(
                    lambda session: connection.update_subscription(session, "resources/subscribe", uri)
                )
            except ToolError:
                del connection.subscriptions[uri]
                raise

    async def unsubscribe_resource(self, uri: str) -> None:
        """Release one subscription to a resource. The server is notified when none remains.

        Args:
            uri: The resource URI.

        Raises:
            ToolError: If the server is unavailable or rejects the request.
        """
        connection = self._require_connection()
        connection.subscriptions[uri] -= 1
        if connection.subscriptions[uri] <= 0:
            del connection.subscriptions[uri]
            await self._run_action_with_session(
                lambda session: connection.update_subscription(session, "resources/unsubscribe", uri)
            )

    async def _run_action_with_session(self, action: Callable[[UpstreamSession], Any]) -> Any:
        connection = self._require_connection()
        session = await connection.wait_for_session(self._timeout)
        session.watchdog.add_call(action)
        try:
            with anyio.move_on_after(self._timeout):
                return await action(session)
        except ToolError as error:
            if isinstance(error, ConnectionLostError):
                connection.invalidate_session(session)
            raise self._build_caller_error(error) from None
        finally:
            session.watchdog.remove_call(action)
        session.watchdog.request_probe(self._timeout)
        raise ToolError(f"{self.name} did not respond within {self._timeout:g} s.", code="timeout")

    def _handle_notification(self, method: str, params: Json) -> None:
        if method.endswith("/list_changed"):
            self._listings = {}
        if method.startswith(("notifications/resources/", "notifications/prompts/")):
            for watcher in self.watchers:
                watcher(method, params)
