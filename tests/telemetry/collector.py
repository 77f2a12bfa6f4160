"""An OTLP collector on loopback that stores spans as dataclasses."""

import os
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class CollectedSpan:
    service: str
    name: str
    trace_id: str
    id: str
    parent: str
    attributes: dict


def _decode_attributes(attributes):
    return {attribute.key: getattr(attribute.value, attribute.value.WhichOneof("value")) for attribute in attributes}


def get_env_without_otel():
    return {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}


class OTLPCollector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _ExportHandler)
        self.spans, self.metrics = [], {}
        # Delay per request, in seconds.
        self.delay = 0
        self.settings = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "20",
        }
        self.env = get_env_without_otel() | self.settings

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def get_span_path(self, span):
        """Return the span names from the root of the trace to `span`."""
        parent = next(
            (
                candidate
                for candidate in self.spans
                if (candidate.trace_id, candidate.id) == (span.trace_id, span.parent)
            ),
            None,
        )
        return [*(self.get_span_path(parent) if parent else []), span.name]

    def find_spans(self, name):
        return [span for span in self.spans if span.name == name]


class _ExportHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        time.sleep(self.server.delay)
        if self.path == "/v1/traces":
            self.server.spans += [
                CollectedSpan(
                    _decode_attributes(group.resource.attributes)["service.name"],
                    *(span.name, span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
                    _decode_attributes(span.attributes),
                )
                for group in ExportTraceServiceRequest.FromString(body).resource_spans
                for scope in group.scope_spans
                for span in scope.spans
            ]
        else:
            for group in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                service = _decode_attributes(group.resource.attributes)["service.name"]
                for metric in (metric for scope in group.scope_metrics for metric in scope.metrics):
                    points = metric.histogram.data_points
                    self.server.metrics[service, metric.name] = [
                        (_decode_attributes(point.attributes), point) for point in points
                    ]
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()
