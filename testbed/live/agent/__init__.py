"""One host's share of a plan."""
