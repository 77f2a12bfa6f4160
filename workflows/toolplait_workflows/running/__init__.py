"""Execute a planned workflow."""
