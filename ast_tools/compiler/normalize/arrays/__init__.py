"""Scalarization turns array expressions into loops. `loops.py` is the entry point."""
