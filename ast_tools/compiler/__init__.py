"""The compiler: a function and its argument types in, rewritten source text out.

It generates no machine code and has no disk cache. `pipeline.py` runs the stages in order.
"""
