"""The wall clock: Mininet hosts with agents, on BMv2 or on the embedded switch."""
