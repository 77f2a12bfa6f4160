"""Aggregated call metrics and their queries."""
