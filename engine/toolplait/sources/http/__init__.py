"""The HTTP client, credentials and error handling shared by HTTP-based sources."""
