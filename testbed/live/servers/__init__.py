"""A job on real servers and switches. `remote` is what runs on each server."""
