"""The config file: `toolplait.yaml`, or a desktop client's JSON."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from toolplait.config.agent import AgentSection
from toolplait.config.alerts import AlertsSection
from toolplait.config.bench import BenchSection
from toolplait.config.code import CodeSection
from toolplait.config.files import open_document
from toolplait.config.mcp import MCPSection, convert_desktop_config
from toolplait.config.numeric_strings import preserve_numeric_strings
from toolplait.config.openapi import OpenAPISection
from toolplait.config.serve import ServeSection
from toolplait.core.errors import ConfigError
from toolplait.core.field_types import ConfigSection, OneOrMore, RelativePath
from toolplait.core.limits import EngineLimits
from toolplait.core.tool_settings import ToolSettings
from toolplait.core.validation import KeyPath, parse_model

DEFAULT_STORE = ".toolplait/store.db"
Paths = Annotated[tuple[RelativePath, ...], OneOrMore]
_VARIABLE = re.compile(r"\$(\$?)\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")


def _parse_section_toggle(value: object) -> object:
    return ({} if value else None) if isinstance(value, bool) else value


class ProjectConfig(ConfigSection):
    """The validated contents of a config file."""

    python: Annotated[tuple[str, ...], OneOrMore] = ()
    mcp_servers: dict[str, MCPSection] = Field(default={}, alias="mcpServers")
    openapi: dict[str, OpenAPISection] = Field(default={})
    workflows: Paths = ()
    skills: Paths = ()
    tools: dict[str, ToolSettings] = Field(default={})
    code: Annotated[CodeSection | None, BeforeValidator(_parse_section_toggle)] = Field(default_factory=CodeSection)
    search: Literal["keyword", "hybrid"] = "keyword"
    model: str | None = None
    agent: AgentSection = Field(default_factory=AgentSection)
    evals: Paths = ()
    bench: BenchSection = Field(default_factory=BenchSection)
    serve: ServeSection = Field(default_factory=ServeSection)
    alerts: AlertsSection = Field(default_factory=AlertsSection)
    limits: EngineLimits = Field(default_factory=EngineLimits)
    store: str = Field(default=DEFAULT_STORE, validate_default=True)

    _path: Path = PrivateAttr()

    @property
    def path(self) -> Path:
        return self._path

    @property
    def directory(self) -> Path:
        return self._path.parent

    @model_validator(mode="before")
    @classmethod
    def _remove_empty_keys(cls, data: Any) -> Any:
        """Remove `$schema` and null values from `data`. A key is null when all its entries are commented out."""
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None and key != "$schema"}

    @field_validator("store")
    @classmethod
    def _resolve_store_path(cls, store: str, info: ValidationInfo) -> str:
        return store if "://" in store else str((info.context or {})["base_directory"] / Path(store).expanduser())


def load_config(path: Path) -> ProjectConfig:
    """Load and validate the config at `path`. Raise `ConfigError` if it is invalid."""
    document = open_document(path)
    preserve_numeric_strings(document)
    data, get_location = {} if document.data is None else document.data, document.format_location
    if path.suffix.lower() in (".json", ".jsonc") and isinstance(data, dict):
        config_keys = {field.alias or name for name, field in ProjectConfig.model_fields.items()}
        data = convert_desktop_config(data, path, config_keys)
    config = parse_model(ProjectConfig, _expand_variables(data, (), get_location), get_location, path.absolute().parent)
    config._path = path.absolute()
    return config


def _expand_variables(value: Any, path: KeyPath, get_location: Callable[[KeyPath], str]) -> Any:
    """Substitute `${NAME}` and `${NAME:-default}` in `value`.

    Substitution occurs after parsing, so that substituted values remain strings.
    """

    def substitute_variable(match: re.Match[str]) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return match[0][1:]
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise ConfigError(
                f"{get_location(path)}: {'.'.join(map(str, path))}: the environment variable {name} is not set. "
                f"Set it, or specify a default with ${{{name}:-default}}."
            )
        return os.environ[name]

    if isinstance(value, dict):
        # A disabled server does not require its variables.
        is_disabled = value.get("disabled") is True
        return (
            value
            if is_disabled
            else {key: _expand_variables(child, (*path, key), get_location) for key, child in value.items()}
        )
    if isinstance(value, list):
        return [_expand_variables(child, (*path, index), get_location) for index, child in enumerate(value)]
    return _VARIABLE.sub(substitute_variable, value) if isinstance(value, str) else value
