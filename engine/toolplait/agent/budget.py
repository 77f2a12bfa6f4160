"""A cost limit. Each turn reserves its maximum cost before it starts, so no turn can exceed the limit."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from toolplait.agent.model import CostEstimate, IncompleteResponseError, Model, ModelError, Transcript, Turn

# A response limited to fewer tokens than this would be truncated.
_MIN_OUTPUT_TOKENS = 256


class BudgetExceededError(ModelError):
    """The remaining budget cannot cover another turn."""


class CostBudget:
    """A cost limit in US dollars, for one task or several concurrent tasks.

    `setting` is the name of the limit in error messages.
    """

    def __init__(self, limit: float | None = None, setting: str = "--max-cost") -> None:
        self.spent = 0.0
        # The reason why no more turns can start.
        self.rejection_reason: str | None = None
        self._limit, self._setting = limit, setting
        self._incomplete_response_detail = ""
        self._reservations: list[float] = []
        self._reservation_released = asyncio.Event()

    @asynccontextmanager
    async def reserve_turn(self, model: Model, transcript: Transcript) -> AsyncIterator[Callable[[Turn], Turn]]:
        """Reserve the cost of one request, and yield the function that charges the resulting turn.

        Raises:
            BudgetExceededError: From this method or the yielded function, if the budget is exhausted.
        """
        if self._limit is None:
            yield self._add_turn_cost
            return
        estimate, original_limit = model.quote(transcript), transcript.output_limit
        if estimate.input_cost > (self._limit - self.spent) / 2:
            # A length-based estimate overcounts text about fourfold, and images by far more.
            estimate = await model.fetch_cost_estimate(transcript)
        tokens = await self._wait_for_output_limit(estimate)
        max_cost = estimate.compute_cost(tokens)

        def charge_turn(turn: Turn) -> Turn:
            # A simulated turn is free, so it can be discarded once its modelled cost is known.
            if model.simulated and (turn.cost or 0) > self._remaining_budget:
                raise BudgetExceededError(
                    self._mark_budget_exhausted("the remaining budget is too small for another turn")
                )
            self._add_turn_cost(turn)
            if turn.stop == "cut_off" and tokens < estimate.output_tokens:
                raise BudgetExceededError(self._mark_budget_exhausted(f"it limited the response to {tokens:,} tokens"))
            if turn.cost is None and not model.simulated:
                self._mark_budget_exhausted(
                    f"{model.name} reports no cost, so the cap cannot be enforced. Set agent.prices"
                )
            return turn

        self._reservations.append(max_cost)
        transcript.output_limit = tokens or original_limit
        try:
            yield charge_turn
        except (IncompleteResponseError, asyncio.CancelledError) as error:
            # The provider bills the request but never reports its usage.
            self.spent += max_cost
            if isinstance(error, IncompleteResponseError):
                self._incomplete_response_detail = (
                    f" An incomplete response is charged at its maximum cost, ${max_cost:.4f}. {error}"
                )
            raise
        finally:
            transcript.output_limit = original_limit
            self._reservations.remove(max_cost)
            self._reservation_released.set()
            self._reservation_released = asyncio.Event()

    def check_next_turn(self, model: Model, transcript: Transcript) -> str | None:
        """Return the reason why even a minimal turn cannot start, or None. No other turn may be in progress."""
        return None if self._limit is None else self._check_estimate(model.quote(transcript))

    def _check_estimate(self, estimate: CostEstimate) -> str | None:
        min_cost = estimate.compute_cost(min(estimate.output_tokens, _MIN_OUTPUT_TOKENS))
        if self._remaining_budget <= 0 or min_cost > self._remaining_budget:
            self._mark_budget_exhausted(
                f"the next turn could cost ${min_cost:.4f} or more" if min_cost else "the budget is exhausted"
            )
        return self.rejection_reason

    @property
    def _remaining_budget(self) -> float:
        assert self._limit is not None
        return self._limit - self.spent - sum(self._reservations)

    async def _wait_for_output_limit(self, estimate: CostEstimate) -> int:
        """Return the output token limit for `estimate`, reduced only once no other reservation can be released."""
        while self._reservations and estimate.compute_cost(estimate.output_tokens) > self._remaining_budget:
            await self._reservation_released.wait()
        if reason := self._check_estimate(estimate):
            raise BudgetExceededError(reason)
        if estimate.compute_cost(estimate.output_tokens) <= self._remaining_budget:
            return estimate.output_tokens
        return int((self._remaining_budget - estimate.input_cost) / estimate.output_price)

    def _add_turn_cost(self, turn: Turn) -> Turn:
        self.spent += turn.cost or 0
        return turn

    def _mark_budget_exhausted(self, reason: str) -> str:
        self.rejection_reason = self.rejection_reason or (
            f"The cost cap of ${self._limit:g} ({self._setting}) stopped the work at ${self.spent:.4f}: {reason}."
            + self._incomplete_response_detail
        )
        return self.rejection_reason
