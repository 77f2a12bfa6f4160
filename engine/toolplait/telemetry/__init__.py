"""OpenTelemetry spans and metrics. While disabled, only the setup and propagation modules are imported."""
