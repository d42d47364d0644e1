"""A syntax tree becomes a typed tree, with every name resolved and every constant folded."""
