"""Generate workflows from recorded agent traces, without calling a model."""
