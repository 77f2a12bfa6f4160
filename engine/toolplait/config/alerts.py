"""The `alerts:` section of the config."""

from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveInt

from toolplait.core.field_types import ConfigSection, Seconds
from toolplait.core.limits import DAY


def _parse_disabled_threshold(value: object) -> object:
    if value is True:
        raise ValueError("should be a threshold, or false to disable this alert")
    return None if value is False or value == "off" else value


def _parse_ratio(value: object) -> float:
    text = str(value).strip()
    try:
        ratio = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        if 0 <= ratio <= 1:
            return ratio
    except ValueError:
        pass
    raise ValueError(f"{value!r} is not a ratio; write it like 95% or 0.95")


def _strip_dollar_sign(value: object) -> object:
    return value.strip().removeprefix("$") if isinstance(value, str) else value


AllowDisabled = BeforeValidator(_parse_disabled_threshold)
Ratio = Annotated[float, BeforeValidator(_parse_ratio)]
PositiveNumber = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_strip_dollar_sign)]
WindowSeconds = Annotated[Seconds, Field(le=180 * DAY)]


class AlertThresholds(ConfigSection):
    """The alert thresholds of a tool. None disables an alert."""

    success: Annotated[Ratio | None, AllowDisabled] = 0.95
    p99: Annotated[Seconds | None, AllowDisabled] = 5.0
    invalid_arguments: Annotated[Ratio | None, AllowDisabled] = 0.02
    # A multiple of the baseline.
    calls_per_task: Annotated[PositiveNumber | None, AllowDisabled] = 2.0
    # The expected calls per task. If omitted, it is measured over `baseline_window`.
    baseline: PositiveNumber | None = None
    # Rate and latency alerts skip a tool with fewer calls in the window.
    min_calls: PositiveInt = 1
    deprecated: bool = True
    changed_definition: bool = True


class AlertsSection(AlertThresholds):
    """The `alerts:` section: default thresholds, windows, the cost budget and per-tool overrides."""

    window: WindowSeconds = DAY
    baseline_window: WindowSeconds = 7 * DAY
    # US dollars that models may cost in one window.
    budget: Annotated[Dollars | None, AllowDisabled] = None
    tools: dict[str, AlertThresholds] = Field(default={})

    def get_tool_thresholds(self, name: str) -> AlertThresholds:
        """Merge the section's thresholds, then those of each pattern that matches `name`, then those for `name`."""
        matching = [pattern for pattern in self.tools if pattern != name and fnmatchcase(name, pattern)]
        layers = [self.tools[key] for key in (*matching, name) if key in self.tools]
        changes = {field: getattr(layer, field) for layer in layers for field in layer.model_fields_set}
        return self.model_copy(update=changes) if changes else self
