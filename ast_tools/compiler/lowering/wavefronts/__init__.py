"""This package turns a dynamic program into a wavefront, so that its rows can overlap.

The nest is a loop over rows around a loop over columns. A cell is one iteration of the inner loop,
and may depend on the cells above it and to its left. `nests` is the entry point.
"""
