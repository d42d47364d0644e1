"""What every package uses: units, errors, notes, recorded file reads, and users' Python."""
