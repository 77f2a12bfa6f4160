"""The ASGI app: MCP at `/mcp`, REST at `/tools/NAME`, and their metadata endpoints."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self
from urllib.parse import urlsplit

import anyio
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from toolplait.config.serve import ServeSection
from toolplait.core.errors import StoreError, ToolError
from toolplait.core.validation import parse_model
from toolplait.engine.engine import Engine, get_runtime
from toolplait.serving import well_known
from toolplait.serving.credentials import METADATA_PATH, AuthenticateCallback, RequestAuthenticator, get_base_url
from toolplait.serving.http_fast_path import HTTPFastPath
from toolplait.serving.rest import RESTRoutes, build_json_response, build_rejection
from toolplait.serving.security_middleware import RequestRejectedError, SecurityMiddleware
from toolplait.serving.server import CatalogServer
from toolplait.serving.service import ToolService, enable_server_features
from toolplait.sources.mcp.server_cards import CARD_TYPE, CATALOG_PATH, CATALOG_TYPE
from toolplait.store.health import StoreProbe

# The time allowed for sending responses after the last call has finished.
_RESPONSE_FLUSH_TIMEOUT = 2.0


class HTTPApp:
    """An ASGI app that serves an engine over MCP and REST, standalone or mounted in another ASGI app.

    `lifespan` opens both the engine and the app. If the engine is already open, use `async with app:`.

    Args:
        engine: The engine to serve.
        auth: True for token authentication; False for none, on loopback only; or an async function that returns a
            request's `Caller`, or None to reject it.
        token: The callers' bearer token. Defaults to `TOOLPLAIT_TOKEN`, or the token file in the project's state
            directory.
        operator_token: The bearer token for approvals. Defaults to `TOOLPLAIT_OPERATOR_TOKEN`, or the token file in the
            user's state directory.
        **settings: Overrides for keys of `serve:` in the config.

    Raises:
        ConfigError: If a setting or a token is invalid, or a required token is missing.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        auth: bool | AuthenticateCallback = True,
        token: str | None = None,
        operator_token: str | None = None,
        **settings: Any,
    ) -> None:
        config = get_runtime(engine).config
        self.settings = parse_model(ServeSection, {**dict(config.serve if config else ()), **settings}, "serve")
        self.credentials = RequestAuthenticator(
            self.settings, config.directory if config else None, auth, token, operator_token
        )
        self._service = ToolService(engine, self.settings)
        self._server = CatalogServer(self._service)
        self._sessions = StreamableHTTPSessionManager(
            self._server, max_request_body_size=get_runtime(engine).limits.request_size
        )
        self._transport = HTTPFastPath(
            self._server, self._sessions.handle_request, get_runtime(engine).limits.request_size
        )
        self._store_probe = StoreProbe(engine.store.database)
        self._is_open = False
        self._active_post_count = 0
        self._exit_stack = AsyncExitStack()

        routes = [
            *(Route(path, _ASGIEndpoint(self._handle_mcp)) for path in ("/mcp", "/mcp/")),
            *RESTRoutes(self._service, self.credentials).routes,
            Route("/health", self._handle_health),
            Route("/mcp/server-card", self._handle_server_card),
            Route(CATALOG_PATH, self._handle_ai_catalog),
        ]
        if self.credentials.jwt_verifier is not None:
            routes += [Route(METADATA_PATH + path, self._handle_resource_metadata) for path in ("", "/mcp")]
        self._router = Router(routes, redirect_slashes=False, default=_raise_not_found_error, lifespan=self.lifespan)
        app: ASGIApp = self._route_request
        if origins := self.settings.origins:
            exposed = ["Mcp-Session-Id", "WWW-Authenticate", "Retry-After"]
            app = CORSMiddleware(app, origins, ["GET", "POST", "DELETE"], ["*"], expose_headers=exposed)
        server_origin = ["://".join(urlsplit(self.settings.url.lower())[:2])] if self.settings.url else []
        hosts = [*self.settings.host_names, self.settings.host]
        self._app = SecurityMiddleware(
            app, hosts=hosts, origins=[*origins, *server_origin], max_body=get_runtime(engine).limits.request_size
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, _app: object = None) -> AsyncIterator[None]:
        """Open the engine and the app for the duration of the context. Pass this as the host app's lifespan.

        Args:
            _app: The host ASGI app. It is ignored.

        Yields:
            None, once the app accepts requests.
        """
        async with enable_server_features(self._service.engine), self:
            yield

    async def __aenter__(self) -> Self:
        await self._server.start_serving()
        await self._exit_stack.enter_async_context(self._sessions.run())
        tasks = await self._exit_stack.enter_async_context(anyio.create_task_group())
        self._exit_stack.callback(tasks.cancel_scope.cancel)
        tasks.start_soon(self._server.changes.watch_changes)
        self._is_open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_open = False
        await self._exit_stack.aclose()

    async def drain(self) -> None:
        """Shut down gracefully: fail the health check, reject new calls, and wait for in-flight responses."""
        await self._service.drain_calls()
        self._is_open = False
        self._server.changes.end_streams()
        with anyio.move_on_after(_RESPONSE_FLUSH_TIMEOUT):
            while self._active_post_count:
                await anyio.sleep(0.01)

    async def _route_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._router(scope, receive, send)
        is_post = scope["method"] == "POST"
        self._active_post_count += is_post
        try:
            if not self._is_open:
                state = (
                    "is shutting down" if self._service.draining else "is not open: its lifespan has not been entered"
                )
                raise ToolError(f"The server {state}.", code="unavailable", retry_after=1)
            # With `app` in the scope, the router raises for an unsupported method instead of sending a response.
            return await self._router({**scope, "app": self}, receive, send)
        except RequestRejectedError as error:
            error_response = error.response
        except ToolError as error:
            error_response = build_rejection(error.code, error.message, error.retry_after).response
        except StoreError as error:
            error_response = build_rejection("unavailable", str(error)).response
        except HTTPException as error:
            allowed = (error.headers or {}).get("Allow")
            message = f"This route accepts {allowed}." if allowed else error.detail
            error_response = RequestRejectedError(
                error.status_code, "invalid_arguments", message, error.headers
            ).response
        finally:
            self._active_post_count -= is_post
        return await error_response(scope, receive, send)

    async def _handle_mcp(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = scope["toolplait.caller"] = await self.credentials.authenticate_caller(Request(scope))
        # The SDK restricts a session to the user who opened it.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=caller.id, scopes=[]))
        await self._transport(scope, receive, send)

    async def _handle_health(self, _: Request) -> Response:
        if self._service.draining:
            return build_json_response({"status": "draining"}, 503)
        if self._service.engine.store.is_durable and await self._store_probe.find_problem():
            # The route is public, and the error message contains the store's location.
            detail = "The store cannot be written, so writes are rejected. See the server's log for the reason."
            return build_json_response({"status": "store_unavailable", "detail": detail}, 503)
        return build_json_response({"status": "degraded" if self._service.engine.problems else "ok"})

    async def _handle_server_card(self, request: Request) -> Response:
        base, version = get_base_url(request, self.settings), self._service.version
        needs_token = self.credentials.is_required and self.credentials.jwt_verifier is None
        card = well_known.build_server_card(base, self.settings, version, needs_token=needs_token)
        return build_json_response(card, media_type=CARD_TYPE)

    async def _handle_ai_catalog(self, request: Request) -> Response:
        catalog = well_known.build_ai_catalog(get_base_url(request, self.settings), self.settings)
        return build_json_response(catalog, media_type=CATALOG_TYPE)

    async def _handle_resource_metadata(self, request: Request) -> Response:
        assert self.settings.jwt is not None
        return build_json_response(
            well_known.build_resource_metadata(get_base_url(request, self.settings), self.settings.jwt)
        )


class _ASGIEndpoint:
    """Wraps an ASGI callable, since Starlette treats a bare function as a `Request` handler."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


async def _raise_not_found_error(*_: object) -> None:
    raise RequestRejectedError(
        404, "unknown_tool", "There is no such route. MCP is at /mcp, and /openapi.json lists the tools."
    )
