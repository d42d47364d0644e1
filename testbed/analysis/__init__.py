"""A run's records become its tables, its summary and its verdict."""
