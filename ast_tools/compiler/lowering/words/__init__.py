"""Running a loop over packed bits 64 iterations at a time."""
