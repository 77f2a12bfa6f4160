"""YAML and JSON loading with source locations and size limits."""
