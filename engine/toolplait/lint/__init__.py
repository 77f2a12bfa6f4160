"""Lint rules for the design of tools as a model sees them."""
