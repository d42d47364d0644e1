"""The agent on a server, which a launcher starts."""
