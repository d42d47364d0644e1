"""Text becomes a syntax tree: the preprocessor, the lexer and the parser."""
