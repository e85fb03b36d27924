"""This package does loop vectorization. `legalize` and `vectorizer` are the entry points.

A value is varying if it can differ between lanes, and otherwise uniform.
"""
