"""Text for pass rates and metric provenance, shared by the terminal output and the HTML report."""

from toolplait.evals.suite_runner import SuiteResult
from toolplait.evals.trials import PassRate


def format_interval(pass_rate: PassRate) -> str:
    """Format the confidence interval of `pass_rate`."""
    return f"{pass_rate.low:.0%} to {pass_rate.high:.0%}"


def format_percent(pass_rate: PassRate) -> str:
    """Format `pass_rate` as a percentage, rounded down so that it never appears to reach 100% or a threshold."""
    return f"{pass_rate.passed * 100 // pass_rate.of}%"


def describe_provenance(outcome: SuiteResult) -> dict[str, str]:
    """Return which metrics of `outcome` are measured and which are simulated or estimated."""
    if (settings := outcome.bench_settings) is not None:
        return {
            "Measured": "passes, turns, calls, and the time in tools and in the engine. All of these really ran.",
            "Modelled": (
                f"tokens, from the length of the real requests, with a warm prompt cache. Model time, at "
                f"{settings.first_token:g} s to the first token, {settings.token_rate:,g} tokens/s written and "
                f"{settings.read_rate:,g} read, and so most of the total time. Cost, at the list prices of "
                f"{settings.priced_as}; nothing was spent."
            ),
            "Not shown": "any model's accuracy. scripted is a mock model that follows the suite's plans exactly.",
        }
    is_estimated = any(trial.estimated for trial in outcome.trials)
    return {
        "Measured": "passes, turns, calls and times"
        + ("." if is_estimated else ", and tokens as the provider counted them.")
        + (" The model's replies, time and tokens are those of the recording." if outcome.replayed else ""),
        "Estimated": ("tokens, since the provider gave no count; " if is_estimated else "")
        + "how input tokens divide into definitions and results, from their length; cost, from the model's prices.",
    }
