"""An entry under `openapi:`."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from toolplait.config.upstream import UpstreamSection, Url, check_url
from toolplait.core.field_types import OneOrMore, Seconds


class OpenAPISection(UpstreamSection):
    """The settings of one OpenAPI service."""

    # A file path, a URL, or the document itself.
    spec: str | dict[str, Any] = Field(repr=False)
    base_url: Url | None = Field(default=None, repr=False)
    start_timeout: Seconds = 30.0
    # The path parameters whose values may hold a slash.
    slashes: Annotated[tuple[str, ...], OneOrMore] = ()

    @property
    def spec_url(self) -> str | None:
        return self.spec if isinstance(self.spec, str) and self.spec.startswith(("http://", "https://")) else None

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        if self.spec_url is not None:
            check_url(self.spec_url)
        if self.auth is not None and self.auth.browser:
            raise ValueError("auth: browser is for MCP servers; set a bearer token or client credentials")
        return self
