"""Congestion control: the bundled algorithms, and users' classes."""
