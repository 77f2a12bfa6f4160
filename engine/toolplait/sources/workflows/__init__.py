"""Workflows as tools of the catalog."""
