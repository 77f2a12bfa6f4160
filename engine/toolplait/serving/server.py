"""The MCP server, for every protocol version and transport."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, get_args

import mcp_types as types
from mcp.server import NotificationOptions, Server
from mcp.server.caching import CacheableMethod, CacheHint
from mcp.server.context import CallNext, HandlerResult
from mcp.server.models import InitializationOptions
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity

from toolplait.calls.run import LOCAL_CALLER
from toolplait.engine.engine import get_runtime
from toolplait.serving.notifications import ChangeNotifier
from toolplait.serving.passthrough import UpstreamProxy
from toolplait.serving.request_context import MCPRequest, get_request_caller
from toolplait.serving.service import ToolService
from toolplait.serving.tools import ToolRequestHandler
from toolplait.sources.mcp.source import MCP
from toolplait.sources.skills.source import Skills
from toolplait.telemetry.propagation import trace_mcp_request

# These are handled while upstreams are starting. A blocked client would time out or change its protocol version.
_HANDSHAKE_METHODS = frozenset({"initialize", "notifications/initialized", "server/discover", "ping"})


class CatalogServer(Server[Any]):
    """The MCP server for a catalog. Requests that arrive before the engine opens wait for `start_serving`."""

    def __init__(self, service: ToolService) -> None:
        self._service = service
        self.tools = tools = ToolRequestHandler(service)
        super().__init__(
            service.settings.name,
            version=service.version,
            description=service.settings.description,
            instructions=service.settings.instructions,
            get_tool_input_schema=tools.get_input_schema,
            # Lists differ by caller, and change at any time.
            cache_hints=dict.fromkeys(get_args(CacheableMethod), CacheHint(ttl_ms=0, scope="private")),
        )
        self.identity = self.server_info_stamp
        upstreams = [source for source in get_runtime(service.engine).sources if isinstance(source, MCP)]
        proxy = UpstreamProxy(service, upstreams)
        self.changes = ChangeNotifier(service, proxy, upstreams)
        self._ready = asyncio.Event()
        self._boundary: Callable[[MCPRequest, CallNext], Awaitable[HandlerResult]]
        # The SDK's tracing middleware would count each tool call twice, and adds latency even when disabled.
        self.middleware[:] = [self.handle_request]

        add = self.add_request_handler
        add("tools/list", types.PaginatedRequestParams, tools.list_tools)
        add("tools/call", types.CallToolRequestParams, tools.call_tool)
        add("subscriptions/listen", types.SubscriptionsListenRequestParams, self.changes.handle_listen_request)
        self.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self.changes.handle_initialized_notification
        )
        add("resources/list", types.PaginatedRequestParams, partial(proxy.list_items, "resources"))
        add("resources/templates/list", types.PaginatedRequestParams, partial(proxy.list_items, "resourceTemplates"))
        add("resources/read", types.ReadResourceRequestParams, proxy.read_resource)
        add("resources/subscribe", types.SubscribeRequestParams, self.changes.handle_subscribe_request)
        add("resources/unsubscribe", types.UnsubscribeRequestParams, self.changes.handle_unsubscribe_request)
        add("prompts/list", types.PaginatedRequestParams, partial(proxy.list_items, "prompts"))
        add("prompts/get", types.GetPromptRequestParams, proxy.get_prompt)
        add("completion/complete", types.CompleteRequestParams, proxy.complete_argument)
        if service.engine.store.is_durable:
            tools.tasks.register_methods(self)
        for source in get_runtime(service.engine).sources:
            if isinstance(source, Skills):
                self._publish_skills(source)

    def _publish_skills(self, source: Skills) -> None:
        from mcp.extensions.skills.catalog import SkillCatalog
        from mcp.extensions.skills.server import Skills as SkillsExtension
        from mcp.server import apply_extensions

        async def get_skill_catalog(request: MCPRequest) -> SkillCatalog:
            allowed = "load_skill" in self._service.engine.tools and get_request_caller(request).can_call("load_skill")
            allowed = allowed and self._service.get_rejection_reason("skills") is None
            return await source.get_catalog() if allowed else SkillCatalog()

        apply_extensions(self, [SkillsExtension(get_catalog=get_skill_catalog)])

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        # The HTTP transport passes no arguments, which would advertise to legacy clients that lists never change.
        return super().create_initialization_options(NotificationOptions(True, True, True))

    async def start_serving(self) -> None:
        """Start handling requests. The engine must be open."""
        engine = self._service.engine
        # Report a mode that this catalog cannot serve as a config error, before the first request.
        self._service.get_callable_tools(LOCAL_CALLER)
        security = RequestStateSecurity(
            # The key is in the store, so that one process can accept the answer to another's elicitation request.
            keys=[await engine.store.get_shared_secret("request state")],
            ttl=get_runtime(engine).limits.approval_expiry,
            bind_principal=lambda request: get_request_caller(request).id,
        )
        self._boundary = RequestStateBoundary(security, default_audience=self.name)
        self._ready.set()
        if self._service.settings.mode in ("auto", "code"):
            get_runtime(engine).discovery.prepare_index()

    async def handle_request(self, ctx: MCPRequest, call_next: CallNext) -> HandlerResult:
        if ctx.method in _HANDSHAKE_METHODS:
            return await call_next(ctx)
        await self._ready.wait()
        if (tracing := get_runtime(self._service.engine).tracing) is None:
            return await self._boundary(ctx, call_next)
        handler, headers = partial(self._boundary, ctx, call_next), None if ctx.request is None else ctx.request.headers
        return await trace_mcp_request(
            tracing, handler, ctx.method, ctx.params, ctx.protocol_version, ctx.request_id, headers
        )
