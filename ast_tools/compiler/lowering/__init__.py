"""The lowerings expand the marks that steps leave. `finish.py` runs them in order."""
