"""Cost calculation for model turns."""

from toolplait.agent.model import CostEstimate, TokenCounts
from toolplait.config.agent import TokenPrices


class PriceTable:
    """The configured prices of a model, or else those bundled with genai-prices. Nothing is downloaded."""

    def __init__(self, model_id: str, custom_prices: TokenPrices | None, provider: str | None, url: str) -> None:
        self._model_id, self._custom_prices, self._provider, self._url = model_id, custom_prices, provider, url
        self._price_unknown = False

    def estimate_cost(self, input_tokens: int, output_tokens: int) -> CostEstimate:
        """Return the maximum cost at the highest input rate, which may be the cache write rate."""
        input_cost, cache_write_cost, total_cost = (
            self.compute_cost(TokenCounts(input_tokens, output, cache_write=cached)) or 0
            for output, cached in ((0, 0), (0, input_tokens), (output_tokens, 0))
        )
        # Output that is free needs no limit.
        return CostEstimate(
            max(input_cost, cache_write_cost),
            (total_cost - input_cost) / output_tokens,
            output_tokens if total_cost > input_cost else 0,
        )

    def compute_cost(self, tokens: TokenCounts) -> float | None:
        """Return the cost of `tokens` in US dollars, or None if the price is unknown."""
        if (custom_prices := self._custom_prices) is not None:
            return (
                (tokens.input - tokens.cache_read - tokens.cache_write) * custom_prices.input
                + tokens.cache_read
                * (custom_prices.input if custom_prices.cache_read is None else custom_prices.cache_read)
                + tokens.cache_write
                * (custom_prices.input if custom_prices.cache_write is None else custom_prices.cache_write)
                + tokens.output * custom_prices.output
            ) / 1e6
        if self._price_unknown:
            return None
        from genai_prices import Usage, calc_price

        usage = Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
        )
        try:
            if self._provider is None:
                return float(calc_price(usage, self._model_id, provider_api_url=self._url).total_price)
            return float(calc_price(usage, self._model_id, provider_id=self._provider).total_price)
        except LookupError:
            self._price_unknown = True
            return None
