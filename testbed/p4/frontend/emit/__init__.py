"""Flat code becomes the two files: BMv2's JSON, and P4Info."""
