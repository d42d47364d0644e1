"""Which hosts each job and each rank gets."""
