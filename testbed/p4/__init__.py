"""P4 programs: source, then BMv2's JSON, then C; and what each switch is given."""
