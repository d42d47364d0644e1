"""One iteration as a graph of compute gaps and exchanges between hosts."""
