"""The agent loop and its model providers."""
