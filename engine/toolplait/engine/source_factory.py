"""Build the sources that a config declares. Each source type is imported only if the config uses it."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

from toolplait.calls.source import ToolSource
from toolplait.config.config import ProjectConfig
from toolplait.config.mcp import MCPSection
from toolplait.config.openapi import OpenAPISection
from toolplait.core.errors import ConfigError
from toolplait.core.tool import Tool


def build_sources(config: ProjectConfig) -> Iterator[Any]:
    """Yield the Python tools and the sources that `config` declares."""
    modules = [_import_module(name, config) for name in config.python]
    # A tool that one file imports from another is still one tool.
    values = (value for module in modules for value in vars(module).values())
    yield from dict.fromkeys(value for value in values if isinstance(value, Tool))
    for sections in (config.mcp_servers, config.openapi):
        for name, section in sections.items():
            if not section.disabled:
                yield create_upstream_source(name, section, config)
    if config.workflows:
        from toolplait.sources.workflows.source import Workflows

        yield Workflows(*config.workflows)
    if config.skills:
        from toolplait.sources.skills.source import Skills

        yield Skills(*config.skills)
    if config.code is not None:
        from toolplait.sources.code.source import CodeMode

        yield CodeMode(**dict(config.code))


def create_upstream_source(name: str, section: MCPSection | OpenAPISection, config: ProjectConfig) -> ToolSource:
    """Create the source for the entry `name` of `mcpServers` or `openapi`."""
    if isinstance(section, MCPSection):
        from toolplait.sources.mcp.source import MCP

        return MCP.from_section(name, section, config)
    from toolplait.sources.openapi.source import OpenAPI

    return OpenAPI.from_section(name, section, config)


def _import_module(name: str, config: ProjectConfig) -> ModuleType:
    file = config.directory / Path(name).expanduser() if name.endswith(".py") else None
    if file is not None and not file.is_file():
        raise ConfigError(f"{config.path.name}: python: there is no file {file}. Paths are relative to the config.")
    directory = str(config.directory if file is None else file.parent)
    if directory not in sys.path:
        # A file such as mcp.py or calendar.py must not hide the library of that name.
        is_name_taken = (
            file is not None and file.stem.isidentifier() and importlib.util.find_spec(file.stem) is not None
        )
        sys.path.insert(len(sys.path) if is_name_taken else 0, directory)
    try:
        return importlib.import_module(name) if file is None else _import_file(file)
    except ConfigError:
        raise
    except SyntaxError as error:
        raise ConfigError(f"{error.filename}:{error.lineno}:{error.offset}: {error.msg}") from None
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(directory)]
        project_frames = [frame for frame in frames if "site-packages" not in frame.filename]
        location = (
            f"{project_frames[-1].filename}:{project_frames[-1].lineno}"
            if project_frames
            else f"{config.path.name}: python"
        )
        raise ConfigError(f"{location}: {name} could not be imported: {type(error).__name__}: {error}") from None


def _import_file(file: Path) -> ModuleType:
    """Import `file`, under its module name if that name resolves to `file`, so that the module executes once even if
    sibling modules import it.
    """
    importlib.invalidate_caches()
    existing_spec = importlib.util.find_spec(file.stem) if file.stem.isidentifier() else None
    if existing_spec is not None and existing_spec.origin == str(file):
        return importlib.import_module(file.stem)
    name = f"{file.stem}_{sha256(bytes(file)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
