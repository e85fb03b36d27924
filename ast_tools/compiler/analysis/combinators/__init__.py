"""These analyses find reductions, scans and the other ways that iterations can share a variable.

`inference.infer_plan` is the entry point for threads, and `kinds` lists what it can find.
"""
