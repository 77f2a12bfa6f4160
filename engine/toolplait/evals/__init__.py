"""Eval cases, their scoring, and the comparison of the modes."""
