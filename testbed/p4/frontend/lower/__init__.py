"""A typed tree becomes flat code: calls are inlined, and every value has its place in a header."""
