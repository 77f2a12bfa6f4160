"""Plans, and their execution by the scripted model: as direct calls, as programs, or with a workflow."""
