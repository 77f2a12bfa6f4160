"""Code mode: the `run_code` tool and the Python stubs that describe tools to a model."""
