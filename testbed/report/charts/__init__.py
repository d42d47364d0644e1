"""What each chart of a run shows."""
