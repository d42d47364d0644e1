"""One packet's way through the fabric, on switches that record each step."""
