"""Namespaces, Mininet, switch processes, and what P4Runtime cannot reach."""
