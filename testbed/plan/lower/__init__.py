"""A plan becomes a job: each host's steps, at one scale."""
