"""Access analysis finds the memory that statements read and write. See `walker.effects_of`."""
