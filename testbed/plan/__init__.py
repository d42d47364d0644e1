"""A workload on a fabric becomes a plan in real units, and that a job."""
