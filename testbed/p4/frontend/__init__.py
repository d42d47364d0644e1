"""P4 source becomes BMv2's JSON and P4Info."""
