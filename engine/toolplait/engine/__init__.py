"""The `Engine` facade, source startup, and the factory that builds sources from a config."""
