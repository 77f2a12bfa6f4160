"""Tracer and meter providers for a process that has none, configured by the standard `OTEL_*` variables."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from importlib.metadata import entry_points, version
from typing import Any

import anyio
import anyio.to_thread
from opentelemetry import metrics, trace

from toolplait.core.errors import ConfigError, require_extra

logger = logging.getLogger("toolplait")

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
# An unavailable collector must not block a command from exiting.
_FLUSH_SECONDS = 3.0
# A large loop creates spans faster than they are exported, and the SDK's default queue size is only 2,048.
_SPAN_QUEUE_SIZE = 32_768
# The providers installed by this module. They are process-global, so later engines reuse them.
_providers: list[Any] = []


class _MonitoredExporter:
    """A span exporter wrapper that records the time of the last successful export."""

    last_success_time = 0.0

    def __init__(self, exporter: Any) -> None:
        self._exporter, self.shutdown = exporter, exporter.shutdown

    def export(self, spans: Any) -> Any:
        outcome = self._exporter.export(spans)
        if outcome.name == "SUCCESS":
            _MonitoredExporter.last_success_time = time.monotonic()
        return outcome


def install_providers(span_exporters: list[str], metric_exporters: list[str]) -> None:
    """Install global providers for the named exporters.

    An invalid setting is logged and ignored, as the specification requires.
    """
    if not (span_exporters or metric_exporters):
        return
    try:
        with require_extra("otel", "The export that OTEL_* asks for"):
            from opentelemetry.sdk.metrics import MeterProvider
            from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
            from opentelemetry.sdk.resources import OTELResourceDetector, Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ConfigError as error:
        logger.warning("%s", error)
        return

    service_attributes = {"service.name": "toolplait", "service.version": version("toolplait")}
    resource = Resource.create(service_attributes).merge(OTELResourceDetector().detect())
    queue_size = None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else _SPAN_QUEUE_SIZE
    try:
        exporters: list[Any] = list(map(_MonitoredExporter, _load_exporters(span_exporters, "TRACES")))
        if processors := [BatchSpanProcessor(exporter, queue_size) for exporter in exporters]:
            tracer_provider = TracerProvider(resource=resource, shutdown_on_exit=False)
            for processor in processors:
                tracer_provider.add_span_processor(processor)
            trace.set_tracer_provider(tracer_provider)
            _providers.append(tracer_provider)
        if readers := [
            exporter_or_reader
            if isinstance(exporter_or_reader, MetricReader)
            else PeriodicExportingMetricReader(exporter_or_reader)
            for exporter_or_reader in _load_exporters(metric_exporters, "METRICS")
        ]:
            meter_provider = MeterProvider(readers, resource, shutdown_on_exit=False)
            metrics.set_meter_provider(meter_provider)
            _providers.append(meter_provider)
    except (ValueError, OSError) as error:
        logger.warning("Telemetry is not exported, since an OTEL_* variable cannot be used: %s", error)


def _load_exporters(names: Iterable[str], signal: str) -> Iterator[Any]:
    protocol = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    protocol = (protocol or "http/protobuf").strip()
    installed = entry_points(group=f"opentelemetry_{signal.lower()}_exporter")
    for name in names:
        entry_point_name = _OTLP_EXPORTERS.get(protocol, f"otlp over {protocol}") if name == "otlp" else name
        if entry_point_name not in installed.names:
            logger.warning(
                'OTEL_* specifies the %s exporter "%s", which is not installed. Install its package, or use one of: %s',
                *(signal.lower(), entry_point_name, ", ".join(sorted(installed.names))),
            )
        elif name == "console":
            # Standard output is reserved for results, or for the protocol under `serve`.
            yield installed[entry_point_name].load()(out=sys.stderr)
        else:
            yield installed[entry_point_name].load()()


async def flush_providers() -> None:
    """Flush the providers installed by this module, waiting while exports succeed.

    The host's providers are not flushed.
    """
    # Use daemon threads, since an exporter continues to retry after its timeout.
    threads = [threading.Thread(target=provider.force_flush, daemon=True) for provider in _providers]
    for thread in threads:
        thread.start()
    start_time = time.monotonic()
    with anyio.CancelScope(shield=True):
        for thread in threads:
            while (
                thread.is_alive()
                and (idle := time.monotonic() - max(start_time, _MonitoredExporter.last_success_time)) < _FLUSH_SECONDS
            ):
                await anyio.to_thread.run_sync(thread.join, _FLUSH_SECONDS - idle)
    if any(thread.is_alive() for thread in threads):
        logger.warning("The collector took over %g s to respond, so the last telemetry may be lost.", _FLUSH_SECONDS)
