"""Open-loop flows: each starts at its own time, whatever became of the others."""
