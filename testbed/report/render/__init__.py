"""Draws blocks as HTML, as figures for papers, and as a Perfetto trace."""
