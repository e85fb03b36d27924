"""Dynamic programs: nests in which a cell needs those above it and to its left."""
