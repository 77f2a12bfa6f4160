"""Activation of telemetry for an engine. While it is disabled, OpenTelemetry is not imported."""

import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolplait.calls.runtime import CallRuntime
    from toolplait.telemetry.tracing import TracingObserver

logger = logging.getLogger("toolplait")


def _get_exporter_names(signal: str) -> list[str]:
    """Return the exporter names that the environment configures for `signal`. An endpoint alone implies OTLP."""
    endpoint = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    names = os.environ.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if endpoint else "")
    return [name for name in (part.strip().lower() for part in names.split(",")) if name not in ("", "none")]


def _has_provider(module: str, getter: str) -> bool:
    """Return whether a provider other than the no-op default is installed.

    An installed provider implies that `module` is imported; the providers that `module` defines are no-ops.
    """
    api = sys.modules.get(module)
    return api is not None and not type(getattr(api, getter)()).__module__.startswith(module)


@asynccontextmanager
async def enable_telemetry(runtime: CallRuntime) -> AsyncIterator[TracingObserver | None]:
    """Trace `runtime` within the context, if the host application has a provider or `OTEL_*` configures one."""
    traces = _has_provider("opentelemetry.trace", "get_tracer_provider")
    metrics = _has_provider("opentelemetry.metrics", "get_meter_provider")
    span_exporters = [] if traces else _get_exporter_names("TRACES")
    metric_exporters = [] if metrics else _get_exporter_names("METRICS")
    is_enabled = traces or metrics or span_exporters or metric_exporters
    if not is_enabled or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        yield None
        return

    from toolplait.telemetry import export
    from toolplait.telemetry.tracing import TracingObserver

    export.install_providers(span_exporters, metric_exporters)
    tracing = TracingObserver()
    runtime.observers.append(tracing)
    try:
        yield tracing
    finally:
        runtime.observers.remove(tracing)
        await export.flush_providers()
