"""The per-packet work, in C, beside the Python that drives it."""
