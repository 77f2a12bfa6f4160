"""The calls nested in one call, as rows on a common time axis. Long runs are paginated."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import UNSET

from toolplait.core.json_codec import to_text, truncate_text
from toolplait.store.call_tree import CallPage, CallSummary
from toolplait.store.records import CallRecord
from toolplait.store.replay import get_parent_step


@dataclass(frozen=True, slots=True)
class WaterfallBar:
    """One call in a waterfall chart."""

    step: str
    tool: str
    kind: str
    status: str
    depth: int
    latency: float | None
    hint: str
    # In percent of the axis.
    left: float
    width: float

    @property
    def label(self) -> str:
        """The step name, or an empty string if the step is only numbered."""
        name = self.step.rpartition("/")[2]
        return "" if name.isdigit() else name


@dataclass(frozen=True, slots=True)
class WaterfallPage:
    """One page of bars, and the length of the time axis."""

    bars: list[WaterfallBar]
    seconds: float
    page: int
    has_more: bool


def build_waterfall(page: CallPage, root_call: CallRecord, is_live: bool) -> WaterfallPage:
    """Position the calls of `page` on the time axis of `root_call`. `is_live` is whether the run is executing."""
    end_times = [call.started + (call.latency or 0) for call in page.calls]
    end = max([*end_times, time.time() if is_live and root_call.latency is None else 0])
    seconds = max(end - root_call.started, 1e-6)
    steps = {call.step for call in page.calls}
    children: dict[str | None, list[CallSummary]] = defaultdict(list)
    for call in page.calls:
        parent = get_parent_step(call.step)
        children[None if call.step == root_call.step else parent if parent in steps else root_call.step].append(call)

    def build_bars(parent: str | None, depth: int) -> Iterator[WaterfallBar]:
        for call in children[parent]:
            if call.kind == "model":
                hint = f"{call.input_tokens:,} in, {call.output_tokens:,} out"
            else:
                hint = "" if call.arguments is UNSET else truncate_text(to_text(call.arguments), 100)
            elapsed = end - call.started if call.latency is None else call.latency
            width = min(max(elapsed / seconds * 100, 0.6), 100)
            left = max(min((call.started - root_call.started) / seconds * 100, 100 - width), 0)
            status = "interrupted" if call.status == "running" and not is_live else call.status
            yield WaterfallBar(
                call.step, call.tool, call.kind, status, depth, call.latency, hint, round(left, 2), round(width, 2)
            )
            yield from build_bars(call.step, depth + 1)

    return WaterfallPage(list(build_bars(None, 0)), seconds, page.index, page.has_more)
