"""The compiler: a function and its argument types in, rewritten source text out.

It generates no machine code and caches nothing. `pipeline.py` runs the stages in order.
"""
