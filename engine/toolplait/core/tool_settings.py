"""Per-tool settings, from `tools:` in the config or from `@tool`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, NonNegativeInt, PositiveInt

from toolplait.core.field_types import ConfigSection, OneOrMore, RateText, Seconds

Effect = Literal["read", "idempotent", "write"]
ResultType = Literal["text", "json", "list", "auto"]

_DEFAULT_CACHE_SECONDS = 60


def _parse_cache_ttl(value: object) -> object:
    return (_DEFAULT_CACHE_SECONDS if value else None) if isinstance(value, bool) else value


class ToolSettings(ConfigSection):
    """The policy, limits and result handling of one tool."""

    effect: Effect | None = None
    approve: bool | None = None
    deny: bool = False
    hidden: bool = False
    timeout: Seconds | None = None
    retry: NonNegativeInt | None = None
    rate: RateText | None = None
    concurrency: PositiveInt | None = None
    cache: Annotated[Seconds | None, BeforeValidator(_parse_cache_ttl)] = None
    deprecated: bool | str = False
    secret: Annotated[tuple[str, ...], OneOrMore] = ()
    result: ResultType | None = None
    fail_if: str | None = None
    strict: bool = False

    def merge_overrides(self, overrides: ToolSettings) -> ToolSettings:
        """Return these settings updated with the fields that `overrides` sets. Secret fields are concatenated."""
        changes = {name: getattr(overrides, name) for name in overrides.model_fields_set}
        return self.model_copy(update=changes | {"secret": self.secret + overrides.secret})
