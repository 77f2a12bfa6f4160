"""Hosted and local model APIs, each accessed through its vendor's SDK."""
