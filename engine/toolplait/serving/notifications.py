"""List and resource change notifications, for all protocol versions."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import anyio
from mcp import MCPError
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ServerEvent,
    ToolsListChanged,
)
from mcp_types import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    SubscribeRequestParams,
    SubscriptionsListenRequestParams,
    SubscriptionsListenResult,
    UnsubscribeRequestParams,
)

from toolplait.core.errors import ToolError
from toolplait.engine.engine import get_runtime
from toolplait.serving.passthrough import UpstreamProxy
from toolplait.serving.request_context import MCPRequest, get_request_caller
from toolplait.serving.service import ToolService

if TYPE_CHECKING:
    from toolplait.sources.mcp.source import MCP

_MAX_LISTENERS = 10_000
_MAX_SUBSCRIPTIONS = 1000
_CONFIG_POLL_SECONDS = 1.0


class _EventQueue:
    """A deduplicating queue of pending events, so a slow consumer does not increase memory use."""

    def __init__(self) -> None:
        self._pending: dict[ServerEvent, None] = {}
        self._wake_event = asyncio.Event()

    def add_event(self, event: ServerEvent) -> None:
        self._pending[event] = None
        self._wake_event.set()

    async def forward_events(self, send: Callable[[ServerEvent], Awaitable[None]]) -> None:
        while await self._wake_event.wait():
            self._wake_event.clear()
            for event in list(self._pending):
                del self._pending[event]
                await send(event)


class ChangeNotifier:
    """Manages client subscriptions, and publishes catalog and upstream changes to them."""

    def __init__(self, service: ToolService, passthrough: UpstreamProxy, upstreams: Sequence[MCP]) -> None:
        self._engine = service.engine
        self._passthrough = passthrough
        self._upstreams = upstreams
        self._received_events = _EventQueue()
        self._bus = InMemorySubscriptionBus()
        self._listen_handler = ListenHandler(self._bus, max_subscriptions=_MAX_LISTENERS)
        # The resource subscriptions of each connection that uses a legacy protocol version.
        self._subscriptions: dict[str | None, dict[str, MCP]] = {}

    async def watch_changes(self) -> None:
        """Publish the changes of the catalog and the upstreams until cancelled."""
        for upstream in self._upstreams:
            upstream.watchers.append(self._on_upstream_notification)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._received_events.forward_events, self._bus.publish)
                tasks.start_soon(self._poll_config)
                version = get_runtime(self._engine).catalog.version
                while True:
                    version = await get_runtime(self._engine).catalog.wait_for_change(version)
                    self._received_events.add_event(ToolsListChanged())
        finally:
            for upstream in self._upstreams:
                upstream.watchers.remove(self._on_upstream_notification)

    async def _poll_config(self) -> None:
        """Reload the config periodically, so that idle clients are notified of tool list changes.

        Each call also checks the config.
        """
        while get_runtime(self._engine).monitor is not None:
            await anyio.sleep(_CONFIG_POLL_SECONDS)
            get_runtime(self._engine).refresh_config()

    def _on_upstream_notification(self, method: str, params: dict[str, Any]) -> None:
        events: dict[str, ServerEvent] = {
            "notifications/resources/list_changed": ResourcesListChanged(),
            "notifications/prompts/list_changed": PromptsListChanged(),
            "notifications/resources/updated": ResourceUpdated(uri=str(params.get("uri"))),
        }
        if method in events:
            self._received_events.add_event(events[method])

    def end_streams(self) -> None:
        self._listen_handler.close()

    async def handle_listen_request(
        self, request: MCPRequest, params: SubscriptionsListenRequestParams
    ) -> SubscriptionsListenResult:
        uris = params.notifications.resource_subscriptions or []
        subscriptions: dict[str, MCP] = {}
        async with self._remove_subscriptions_on_exit(subscriptions):
            for uri in dict.fromkeys(uris):
                # The acknowledgement lists the subscriptions that were accepted.
                with suppress(MCPError):
                    await self._add_subscription(request, uri, subscriptions)
            params.notifications.resource_subscriptions = list(subscriptions)
            return await self._listen_handler(request, params)

    async def handle_initialized_notification(self, request: MCPRequest, _: object) -> None:
        """Handle `notifications/initialized` by forwarding events for the lifetime of the connection."""
        subscriptions = self._subscriptions.setdefault(_get_session_id(request), {})
        events = _EventQueue()

        def enqueue_event(event: ServerEvent) -> None:
            if not isinstance(event, ResourceUpdated) or event.uri in subscriptions:
                events.add_event(event)

        session = request.session
        senders = {
            ToolsListChanged: session.send_tool_list_changed,
            ResourcesListChanged: session.send_resource_list_changed,
            PromptsListChanged: session.send_prompt_list_changed,
        }

        def send_event(event: ServerEvent) -> Awaitable[None]:
            return (
                session.send_resource_updated(event.uri)
                if isinstance(event, ResourceUpdated)
                else senders[type(event)]()
            )

        async with self._remove_subscriptions_on_exit(subscriptions), AsyncExitStack() as stack:
            stack.callback(self._subscriptions.pop, _get_session_id(request), None)
            stack.callback(self._bus.subscribe(enqueue_event))
            await events.forward_events(send_event)

    async def handle_subscribe_request(self, request: MCPRequest, params: SubscribeRequestParams) -> None:
        if (subscriptions := self._subscriptions.get(_get_session_id(request))) is None:
            raise MCPError(INVALID_PARAMS, "Send notifications/initialized first.")
        await self._add_subscription(request, params.uri, subscriptions)

    async def handle_unsubscribe_request(self, request: MCPRequest, params: UnsubscribeRequestParams) -> None:
        if upstream := self._subscriptions.get(_get_session_id(request), {}).pop(params.uri, None):
            await _remove_subscriptions([(params.uri, upstream)])

    async def _add_subscription(self, request: MCPRequest, uri: str, subscriptions: dict[str, MCP]) -> None:
        if len(subscriptions) >= _MAX_SUBSCRIPTIONS:
            raise MCPError(INVALID_PARAMS, f"A client can subscribe to {_MAX_SUBSCRIPTIONS:,} resources at most.")
        upstream = (await self._passthrough.find_resource_owners(uri, get_request_caller(request)))[0]
        if uri not in subscriptions:
            subscriptions[uri] = upstream
            try:
                await upstream.subscribe_resource(uri)
            except ToolError as error:
                subscriptions.pop(uri, None)
                raise MCPError(INTERNAL_ERROR, error.message, {"uri": uri}) from None

    @asynccontextmanager
    async def _remove_subscriptions_on_exit(self, subscriptions: dict[str, MCP]) -> AsyncIterator[None]:
        try:
            yield
        finally:
            with anyio.move_on_after(1, shield=True):
                await _remove_subscriptions(list(subscriptions.items()))


async def _remove_subscriptions(subscriptions: Iterable[tuple[str, MCP]]) -> None:
    for uri, upstream in subscriptions:
        with suppress(ToolError):
            await upstream.unsubscribe_resource(uri)


def _get_session_id(request: MCPRequest) -> str | None:
    return None if request.request is None else str(request.request.headers.get("mcp-session-id"))
