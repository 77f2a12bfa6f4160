"""The call pipeline, with one module for each stage."""
