"""The virtual clock: hosts and switches run inside the engine, and idle time is free."""
