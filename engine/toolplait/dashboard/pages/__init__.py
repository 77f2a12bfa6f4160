"""The dashboard's page and form handlers."""
