"""Users' files of table entries and commands become P4Runtime entities."""
