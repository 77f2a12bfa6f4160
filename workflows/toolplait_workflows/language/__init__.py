"""The expression language: syntax, operators and library functions."""
