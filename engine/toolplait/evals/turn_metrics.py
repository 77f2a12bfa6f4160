"""The duration and cost of each model turn: measured for a real model, and simulated for the scripted model."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from toolplait.agent.budget import CostBudget
from toolplait.agent.model import Model, ModelWrapper, TokenCounts, Transcript, Turn
from toolplait.agent.providers.prices import PriceTable
from toolplait.agent.request_size import estimate_request_size
from toolplait.config.bench import BenchSection
from toolplait.core.errors import ConfigError


class TurnSimulator:
    """Computes the duration and cost of a turn from its token counts and the `bench` settings."""

    def __init__(self, settings: BenchSection) -> None:
        self.settings = settings
        provider, _, model_id = settings.priced_as.partition(":")
        self._price_table = PriceTable(model_id, None, provider, "")
        if self.estimate_cost(TokenCounts(1, 1)) is None:
            raise ConfigError(
                f'bench.priced_as: no prices are known for "{settings.priced_as}". Write PROVIDER:ID, as in '
                f"{BenchSection().priced_as}."
            )

    def estimate_seconds(self, tokens: TokenCounts) -> float:
        settings = self.settings
        prefill_seconds = (tokens.input - tokens.cache_read) / settings.read_rate
        return settings.first_token + prefill_seconds + tokens.output / settings.token_rate

    def estimate_cost(self, tokens: TokenCounts) -> float | None:
        return self._price_table.compute_cost(tokens)


@dataclass(frozen=True, slots=True)
class MeasuredTurn:
    """A turn with its duration, and the input tokens used by tool definitions and by results."""

    turn: Turn
    seconds: float
    definition_tokens: int
    result_tokens: int


class MeteredModel(ModelWrapper):
    """A model wrapper that measures the turns of one trial. `budget` is shared by the entire eval run."""

    def __init__(self, model: Model, budget: CostBudget, simulator: TurnSimulator | None) -> None:
        super().__init__(model)
        self.measured_turns: list[MeasuredTurn] = []
        self._budget, self._simulator = budget, simulator

    async def respond(self, transcript: Transcript, on_text: Callable[[str], None]) -> Turn:
        async with self._budget.reserve_turn(self.wrapped_model, transcript) as record_cost:
            started = time.perf_counter()
            turn = priced = await self.wrapped_model.respond(transcript, on_text)
            seconds = time.perf_counter() - started
            if self._simulator is not None:
                # The agent loop receives the turn without a cost, so that the history records no simulated spending.
                seconds = self._simulator.estimate_seconds(turn.tokens)
                priced = replace(turn, cost=self._simulator.estimate_cost(turn.tokens))
            record_cost(priced)
        # A provider reports only the total, so it is apportioned by length.
        size = estimate_request_size(transcript)
        scale = turn.tokens.input / max(size.total, 1)
        self.measured_turns.append(
            MeasuredTurn(priced, seconds, int(size.definitions * scale), int(size.results * scale))
        )
        return turn
