"""How many bytes each member of a collective sends to each other one."""
