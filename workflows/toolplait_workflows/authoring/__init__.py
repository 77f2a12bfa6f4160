"""Authoring tools: graph rendering and a JSON Schema for editors."""
