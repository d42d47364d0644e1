"""Steps through a job and its faults. It does no I/O and reads no clock."""
