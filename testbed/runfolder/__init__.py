"""The run folder's format: how it is written and read."""
