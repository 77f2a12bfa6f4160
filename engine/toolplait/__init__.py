"""One catalog of tools, run three ways: a model loop, sandboxed Python and YAML workflows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from toolplait.core.model_registry import MODEL_FACTORIES

if TYPE_CHECKING:
    from toolplait.agent.loop import Agent
    from toolplait.calls.approve import Approval
    from toolplait.calls.context import Context
    from toolplait.calls.run import Caller
    from toolplait.core.errors import ConfigError, StoreError, ToolError
    from toolplait.core.results import Reply, Result
    from toolplait.core.tool import Tool
    from toolplait.engine.engine import Engine
    from toolplait.serving.app import HTTPApp
    from toolplait.sources.code.source import CodeMode
    from toolplait.sources.functions import tool
    from toolplait.sources.mcp.source import MCP
    from toolplait.sources.openapi.source import OpenAPI
    from toolplait.sources.skills.source import Skills
    from toolplait.sources.workflows.source import Workflows

__all__ = [
    "MCP",
    "Agent",
    "Approval",
    "Caller",
    "CodeMode",
    "ConfigError",
    "Context",
    "Engine",
    "HTTPApp",
    "OpenAPI",
    "Reply",
    "Result",
    "Skills",
    "StoreError",
    "Tool",
    "ToolError",
    "Workflows",
    "tool",
]

# Exports are imported lazily, so that a command loads only the SDKs that it needs.
_EXPORT_MODULES = {
    "Agent": "agent.loop",
    "Approval": "calls.approve",
    "Caller": "calls.run",
    "CodeMode": "sources.code.source",
    "ConfigError": "core.errors",
    "Context": "calls.context",
    "Engine": "engine.engine",
    "HTTPApp": "serving.app",
    "MCP": "sources.mcp.source",
    "OpenAPI": "sources.openapi.source",
    "Reply": "core.results",
    "Result": "core.results",
    "Skills": "sources.skills.source",
    "StoreError": "core.errors",
    "Tool": "core.tool",
    "ToolError": "core.errors",
    "Workflows": "sources.workflows.source",
    "tool": "sources.functions",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'toolplait' has no attribute {name!r}")
    return getattr(import_module(f"toolplait.{_EXPORT_MODULES[name]}"), name)


def _create_scripted_model(engine: Engine) -> Any:
    from toolplait.evals.scripted_model import create_scripted_model

    return create_scripted_model(engine)


MODEL_FACTORIES["scripted"] = _create_scripted_model
