"""Model construction by name. Only the required SDK is imported."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from toolplait.agent.model import Model
from toolplait.config.agent import AgentSection
from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import truncate_text
from toolplait.core.model_registry import MODEL_FACTORIES
from toolplait.core.validation import parse_model

if TYPE_CHECKING:
    from toolplait.agent.providers.provider import ModelProvider
    from toolplait.config.config import ProjectConfig
    from toolplait.engine.engine import Engine

SCRIPTED = "scripted"
# These settings apply only to the configured provider. In particular, its API key must not be sent to another.
_PROVIDER_KEYS = ("base_url", "api_key", "request", "provider_code")


def resolve_agent_settings(config: ProjectConfig | None, model: str, overrides: Mapping[str, Any]) -> AgentSection:
    """Return the `agent:` section of `config` as it applies to `model`, updated with the non-None `overrides`."""
    settings = {} if config is None else {key: getattr(config.agent, key) for key in config.agent.model_fields_set}
    if config is not None and config.model not in (None, model):
        settings.pop("prices", None)
        if str(config.model).partition(":")[0] != model.partition(":")[0]:
            settings = {key: value for key, value in settings.items() if key not in _PROVIDER_KEYS}
    provided = {key: value for key, value in overrides.items() if value is not None}
    if "base_url" in provided and provided["base_url"] != settings.get("base_url"):
        settings.pop("api_key", None)
    return parse_model(AgentSection, settings | provided, "agent")


def create_model(name: str, engine: Engine, settings: AgentSection) -> Model:
    """Return the scripted model or the provider that `name` identifies."""
    if name in MODEL_FACTORIES:
        model: Model = MODEL_FACTORIES[name](engine)
        return model
    return create_provider(name, settings)


def create_provider(name: str, settings: AgentSection) -> ModelProvider:
    """Return the provider for `name`. Raise `ConfigError` if `name` has no supported prefix."""
    prefix, _, model_id = name.partition(":")
    if model_id and prefix == "anthropic":
        from toolplait.agent.providers.anthropic_messages import AnthropicProvider

        return AnthropicProvider(name, settings)
    if model_id and prefix in ("openai", "chat"):
        from toolplait.agent.providers.openai_chat import ChatCompletionsProvider
        from toolplait.agent.providers.openai_responses import ResponsesProvider

        if settings.provider_code:
            raise ConfigError(f"agent.provider_code needs an anthropic: model, not {name}.")
        return ResponsesProvider(name, settings) if prefix == "openai" else ChatCompletionsProvider(name, settings)
    suggested_prefix = "anthropic" if name.startswith("claude") else "openai" if name.startswith("gpt") else None
    raise ConfigError(
        f'"{truncate_text(name, 80)}" is not a model. Write anthropic:ID, openai:ID, chat:ID (any Chat Completions '
        f"server, with base_url) or {SCRIPTED}."
        + (f' Did you mean "{suggested_prefix}:{name}"?' if suggested_prefix else "")
    )
