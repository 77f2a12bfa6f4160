"""Effective alert thresholds: the config's values, overridden by those set in the dashboard."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from toolplait.config.alerts import AlertsSection
from toolplait.core.validation import parse_model
from toolplait.engine.engine import get_runtime
from toolplait.store.settings import load_setting, save_setting

if TYPE_CHECKING:
    from toolplait.engine.engine import Engine

_SETTING_NAME = "alerts"


def get_configured_thresholds(engine: Engine) -> AlertsSection:
    """Return the `alerts:` section of the config of `engine`, or the defaults."""
    return config.alerts if (config := get_runtime(engine).config) else AlertsSection()


def _apply_overrides(engine: Engine, overrides: Mapping[str, Any]) -> AlertsSection:
    validated = parse_model(AlertsSection, overrides, "alerts")
    return get_configured_thresholds(engine).model_copy(update={name: getattr(validated, name) for name in overrides})


async def load_threshold_overrides(engine: Engine) -> dict[str, Any]:
    """Return the threshold overrides that are stored for `engine`."""
    return await load_setting(engine.store, _SETTING_NAME)


async def load_effective_thresholds(engine: Engine) -> AlertsSection:
    """Return the configured thresholds with the stored overrides applied."""
    return _apply_overrides(engine, await load_threshold_overrides(engine))


async def save_threshold_overrides(engine: Engine, overrides: Mapping[str, Any]) -> None:
    """Replace the stored overrides with `overrides`, in the format of `alerts:`.

    Raise `ConfigError` if an override is invalid.
    """
    _apply_overrides(engine, overrides)
    await save_setting(engine.store, _SETTING_NAME, overrides)
