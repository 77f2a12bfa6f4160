"""The `bench:` section: the parameters for simulating time and cost when no real model runs."""

from pydantic import PositiveFloat

from toolplait.core.field_types import ConfigSection, Seconds


class BenchSection(ConfigSection):
    """The latency, throughput and pricing of the simulated model."""

    # The latency before each reply, regardless of the request size.
    first_token: Seconds = 0.6
    # Tokens per second: for output, and for input that is not in the prompt cache.
    token_rate: PositiveFloat = 60.0
    read_rate: PositiveFloat = 10_000.0
    # The model whose list prices are applied to the tokens of the scripted model.
    priced_as: str = "anthropic:claude-sonnet-5-6"
