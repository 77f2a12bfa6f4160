"""The schema and loader of `toolplait.yaml`."""
