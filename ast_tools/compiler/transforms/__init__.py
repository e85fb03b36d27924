"""This package holds the loop transformations behind the public steps, one in each file.

A step is a frozen dataclass. `apply` returns the rewritten function or raises a refusal, and `str`
gives the decorator. Pickles store a step by class name and field order, so only append fields.
"""
