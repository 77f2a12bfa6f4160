"""Timing and formatting helpers for the benchmarks."""

import statistics
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence

import anyio
from toolplait.cli.output import print_table


async def measure_medians(
    runners: Mapping[str, Callable[[], Awaitable[object]]], rounds: int = 9, delay: float = 0.0
) -> dict[str, float]:
    """Return the median wall-clock seconds of each of `runners`, after a warm-up.

    Runs are interleaved, so that drift affects all equally. `delay` is an untimed interval before each run, as between
    an agent's calls.
    """
    timings: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds + 1):
        for name, run in runners.items():
            await anyio.sleep(delay)
            start = time.perf_counter()
            await run()
            timings[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in timings.items()}


def format_duration(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    value = seconds * scale
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def print_comparison(rows: Sequence[tuple[str, float, str, float, float | None]]) -> None:
    """Print `rows`, each a label, toolplait's seconds, the peer's name, the peer's seconds and the target speedup."""
    print_table(
        ("work", "toolplait", "peer", "its time", "ratio", "target", ""),
        [
            (
                *(
                    label,
                    format_duration(toolplait_seconds),
                    peer,
                    format_duration(peer_seconds),
                    f"{peer_seconds / toolplait_seconds:.2f}x",
                ),
                *(
                    ("", "")
                    if target is None
                    else (f"{target:g}x", "met" if peer_seconds / toolplait_seconds >= target else "MISSED")
                ),
            )
            for label, toolplait_seconds, peer, peer_seconds, target in rows
        ],
    )
