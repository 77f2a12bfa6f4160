"""Names from the GenAI and MCP semantic conventions.

They are literals, since the package's constants are deprecated.
"""

from opentelemetry.metrics import Histogram, Meter

type SpanAttributes = dict[str, str | int | float | bool | tuple[str, ...]]

_DURATION_BUCKETS = (0.001, 0.0025, 0.005, *(0.01 * 2**power for power in range(14)))
_TOKEN_BUCKETS = tuple(4**power for power in range(14))
# Maps a model prefix to the provider name in the conventions, where they differ.
_PROVIDER_NAMES = {"chat": "openai"}


def create_duration_histogram(meter: Meter, name: str, description: str) -> Histogram:
    """Create a histogram of durations in seconds."""
    return meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=_DURATION_BUCKETS)


def create_token_histogram(meter: Meter) -> Histogram:
    """Create the `gen_ai.client.token.usage` histogram."""
    return meter.create_histogram(
        "gen_ai.client.token.usage",
        "{token}",
        "Tokens in a model's turn",
        explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
    )


def build_call_attributes(name: str, kind: str) -> tuple[str, SpanAttributes]:
    """Return the span name of a call, and the attributes that its span and its metrics share."""
    operation, key = {
        "agent": ("invoke_agent", "gen_ai.agent.name"),
        "workflow": ("invoke_workflow", "gen_ai.workflow.name"),
    }.get(kind, ("execute_tool", "gen_ai.tool.name"))
    return f"{operation} {name}", {"gen_ai.operation.name": operation, key: name}


def build_model_attributes(model: str) -> SpanAttributes:
    """Return the attributes of a request to `model`."""
    prefix, _, model_id = model.partition(":")
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDER_NAMES.get(prefix, prefix),
        "gen_ai.request.model": model_id or model,
    }


def build_mcp_attributes(method: str, protocol_version: str | None) -> SpanAttributes:
    """Return the attributes of an MCP request for `method`."""
    attributes: SpanAttributes = {"mcp.method.name": method}
    return attributes | {"mcp.protocol.version": protocol_version} if protocol_version else attributes
