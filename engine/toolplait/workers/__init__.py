"""Detached runs: DBOS queues them, and workers execute them from the journal."""
