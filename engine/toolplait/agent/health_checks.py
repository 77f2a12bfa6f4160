"""Health check of the model."""

from toolplait.config.config import ProjectConfig
from toolplait.core.errors import ConfigError
from toolplait.engine.health_checks import Finding


async def check_model(config: ProjectConfig, model: str | None, base_url: str | None) -> list[Finding]:
    """Send each request type of the agent loop to `model` (default `config.model`), and return the findings."""
    from toolplait.agent.probe import probe_model

    model = model or config.model
    if model is None:
        return [Finding("model", True, "none is set, so `bench` and `agent` use the scripted model")]
    try:
        probe_results = await probe_model(model, base_url, config)
    except ConfigError as error:
        return [Finding(model, False, str(error))]
    return [Finding(f"{model}: {probe_name}", ok, detail) for probe_name, ok, detail in probe_results]
