"""This package distributes a loop's tiles over threads, and merges their partial results.

A tile is a run of iterations. A part is a run of tiles, which one thread runs with its own copy of
whatever the loop accumulates. `builder` is the entry point.
"""
