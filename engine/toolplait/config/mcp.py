"""An entry under `mcpServers:`."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from toolplait.config.desktop_client import convert_client_config
from toolplait.config.upstream import CoercedString, UpstreamSection, Url
from toolplait.core.field_types import OneOrMore, RelativePath, Seconds


def _normalize_transport(name: object) -> object:
    return "http" if name in ("streamable-http", "streamable_http", "streamableHttp") else name


class MCPSection(UpstreamSection):
    """The settings of one MCP server."""

    command: Annotated[CoercedString, Field(min_length=1)] | None = None
    args: tuple[CoercedString, ...] = Field(default=(), repr=False)
    env: dict[str, CoercedString | None] = Field(default={}, repr=False)
    env_file: RelativePath | None = None
    cwd: RelativePath | None = None
    url: Url | None = Field(default=None, repr=False)
    type: Annotated[Literal["stdio", "http", "sse"] | None, BeforeValidator(_normalize_transport)] = None
    protocol: Literal["auto", "legacy", "modern"] = "auto"
    start_timeout: Seconds = 30.0
    # Desktop clients retain the names of removed tools in these lists, so the patterns need not match a tool.
    disabled_tools: Annotated[tuple[str, ...], OneOrMore] = ()
    enabled_tools: Annotated[tuple[str, ...], OneOrMore] | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_settings_if_disabled(cls, data: Any) -> Any:
        return {"disabled": True} if isinstance(data, dict) and data.get("disabled") is True else data

    @model_validator(mode="after")
    def _validate_transport_settings(self) -> Self:
        if self.disabled:
            return self
        if (self.command is None) == (self.url is None):
            raise ValueError("set either command (stdio transport) or url (HTTP transport)")
        transport_key = "command" if self.url is None else "url"
        incompatible_keys = ("headers", "auth") if self.url is None else ("args", "env", "env_file", "cwd")
        for key in incompatible_keys:
            if getattr(self, key):
                raise ValueError(f"{key} cannot be combined with {transport_key}")
        if self.type is not None and (self.type == "stdio") != (self.url is None):
            raise ValueError(f"type {self.type} cannot be combined with {transport_key}")
        if self.auth is not None and (self.auth.api_key or self.auth.token_url):
            raise ValueError("auth: for an MCP server, set headers instead of api_key, and issuer instead of token_url")
        if self.auth is not None and self.auth.redirect_port and not self.auth.issuer:
            raise ValueError("auth: redirect_port needs issuer")
        return self

    def is_tool_enabled(self, *labels: str) -> bool:
        """Return whether `enabled_tools` and `disabled_tools` allow a tool with these `labels`."""

        def has_matching_label(patterns: tuple[str, ...]) -> bool:
            return any(label == pattern or fnmatchcase(label, pattern) for pattern in patterns for label in labels)

        return not has_matching_label(self.disabled_tools) and (
            self.enabled_tools is None or has_matching_label(self.enabled_tools)
        )


def convert_desktop_config(data: dict[str, Any], path: Path, config_keys: set[str]) -> dict[str, Any]:
    """Convert `data`, read from the desktop client's file at `path`, to a toolplait config."""
    return convert_client_config(data, path, config_keys, set(MCPSection.model_fields))
