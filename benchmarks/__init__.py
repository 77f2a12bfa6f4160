"""Time and memory benchmarks, each compared with peer libraries in the same run.

Run one as `python -m benchmarks.NAME`.
"""
