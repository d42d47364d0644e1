"""How long an iteration takes, with traffic as a fluid."""
