"""This package does bit-slicing (SWAR): each bit of a 64-bit word runs one iteration of a loop.

`word_loops` is the entry point.
"""
