"""Normalization gives equivalent code one canonical form. `passes.py` lists the passes."""
