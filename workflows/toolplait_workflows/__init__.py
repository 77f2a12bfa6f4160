"""Parse, check, plan and run workflows. This package knows tools only by their schemas and a `call` callback."""
