"""A proxy for the resources, prompts and completions of upstream MCP servers.

A prompt is named like a tool, `<source>_<name>`. A resource retains its URI, since results link to it. A caller's
scopes are matched against the prompt name, or against `<source>_resources` for resources.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from mcp import MCPError
from mcp.shared.uri_template import UriTemplate
from mcp_types import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    CompleteRequestParams,
    GetPromptRequestParams,
    PaginatedRequestParams,
    Prompt,
    ReadResourceRequestParams,
    Resource,
    ResourceTemplate,
)
from pydantic import BaseModel, ValidationError

from toolplait.calls.run import Caller
from toolplait.core.errors import ToolError
from toolplait.core.tool_names import build_upstream_name
from toolplait.engine.engine import get_runtime
from toolplait.serving.elicitation_relay import ElicitationRelay
from toolplait.serving.pagination import build_page
from toolplait.serving.request_context import MCPRequest, get_request_caller
from toolplait.serving.service import ToolService
from toolplait.sources.mcp.transport import UpstreamRPCError
from toolplait.transport.jsonrpc import Json

if TYPE_CHECKING:
    from toolplait.sources.mcp.source import MCP

_ITEM_MODELS: dict[str, type[BaseModel]] = {
    "resources": Resource,
    "resourceTemplates": ResourceTemplate,
    "prompts": Prompt,
}
_KEY_FIELDS = {"resources": "uri", "resourceTemplates": "uriTemplate", "prompts": "name"}


class UpstreamProxy:
    """Forwards resource, prompt and completion requests to upstream MCP servers."""

    def __init__(self, service: ToolService, upstreams: Sequence[MCP]) -> None:
        self._service = service
        self._upstreams = upstreams

    async def list_items(self, field: str, request: MCPRequest, params: PaginatedRequestParams) -> Json:
        items = await self._collect_items(field, get_request_caller(request))
        size = self._service.settings.page_size
        return build_page(field, items, lambda key: items[key][1] | {_KEY_FIELDS[field]: key}, params.cursor, size)

    async def read_resource(self, request: MCPRequest, params: ReadResourceRequestParams) -> Json:
        owners = await self.find_resource_owners(params.uri, get_request_caller(request))
        for upstream in owners[:-1]:
            with suppress(MCPError):
                return await self._forward_request(upstream, request, {"uri": params.uri})
        try:
            return await self._forward_request(owners[-1], request, {"uri": params.uri})
        except MCPError as error:
            error.error.data = error.error.data or {"uri": params.uri}
            raise

    async def get_prompt(self, request: MCPRequest, params: GetPromptRequestParams) -> Json:
        upstream, name = await self._find_prompt_owner(params.name, get_request_caller(request))
        return await self._forward_request(upstream, request, {"name": name, "arguments": params.arguments or {}})

    async def complete_argument(self, request: MCPRequest, params: CompleteRequestParams) -> Json:
        upstream_params = params.model_dump(by_alias=True, exclude_none=True, exclude={"meta"})
        if params.ref.type == "ref/prompt":
            upstream, upstream_params["ref"]["name"] = await self._find_prompt_owner(
                params.ref.name, get_request_caller(request)
            )
        else:
            upstream = (await self.find_resource_owners(params.ref.uri, get_request_caller(request)))[0]
        if "completions" not in upstream.capabilities:
            return {"resultType": "complete", "completion": {"values": []}}
        return await self._forward_request(upstream, request, upstream_params)

    async def find_resource_owners(self, uri: str, caller: Caller) -> Sequence[MCP]:
        """Return the upstream that lists `uri` or has a matching template, or else all candidate upstreams, since the
        resource may be unlisted.
        """
        if entry := (await self._collect_items("resources", caller)).get(uri):
            return [entry[0]]
        for template, (upstream, _) in (await self._collect_items("resourceTemplates", caller)).items():
            if template == uri or ((parsed := _parse_uri_template(template)) and parsed.match(uri) is not None):
                return [upstream]
        if candidates := [
            upstream_source
            for upstream_source in self._get_allowed_upstreams(caller)
            if "resources" in upstream_source.capabilities
        ]:
            return candidates
        raise MCPError(INVALID_PARAMS, "There is no such resource.", {"uri": uri})

    def _get_current_upstreams(self) -> Sequence[MCP]:
        """Return the upstreams whose config has not changed since they started."""
        get_runtime(self._service.engine).refresh_config()
        if reason := self._service.get_rejection_reason():
            raise MCPError(INTERNAL_ERROR, f"unavailable: {reason}")
        return [
            upstream_source
            for upstream_source in self._upstreams
            if self._service.get_rejection_reason(upstream_source.name) is None
        ]

    def _get_allowed_upstreams(self, caller: Caller) -> Sequence[MCP]:
        return [
            upstream_source
            for upstream_source in self._get_current_upstreams()
            if caller.can_call(build_upstream_name(upstream_source.name_prefix or upstream_source.name, "resources"))
        ]

    async def _collect_items(self, field: str, caller: Caller) -> dict[str, tuple[MCP, Json]]:
        """Return the items of `field` by their published key.

        For a duplicate key, the first upstream in the config is used.
        """
        upstreams = self._get_current_upstreams() if field == "prompts" else self._get_allowed_upstreams(caller)
        listings = await asyncio.gather(*(upstream.list_items(field) for upstream in upstreams))
        items: dict[str, tuple[MCP, Json]] = {}
        for upstream, listing in zip(upstreams, listings, strict=True):
            # One malformed item would make the SDK reject the entire listing.
            for item in filter(partial(_is_well_formed, field), listing):
                if field != "prompts":
                    items.setdefault(item[_KEY_FIELDS[field]], (upstream, item))
                elif caller.can_call(name := build_upstream_name(upstream.name_prefix, item["name"])):
                    items.setdefault(name, (upstream, item))
        return items

    async def _find_prompt_owner(self, name: str, caller: Caller) -> tuple[MCP, str]:
        if entry := (await self._collect_items("prompts", caller)).get(name):
            return entry[0], entry[1]["name"]
        raise MCPError(INVALID_PARAMS, f'There is no prompt "{name[:100]}". List the prompts to find the right name.')

    async def _forward_request(self, upstream: MCP, request: MCPRequest, params: Json) -> Json:
        try:
            return await self._service.run_tracked_call(
                ElicitationRelay(self._service, request).send_request, upstream, params
            )
        except UpstreamRPCError as error:
            raise MCPError(error.rpc_code, error.message, error.data) from None
        except ToolError as error:
            raise MCPError(INTERNAL_ERROR, f"{error.code}: {error.message}") from None


def _is_well_formed(field: str, item: Json) -> bool:
    try:
        _ITEM_MODELS[field].model_validate(item, by_name=False)
    except ValidationError:
        return False
    return True


@lru_cache(maxsize=4096)
def _parse_uri_template(template: str) -> UriTemplate | None:
    try:
        return UriTemplate.parse(template)
    except ValueError:
        return None
