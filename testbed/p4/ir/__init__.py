"""BMv2's JSON as a typed, checked program."""
