"""This package implements the elementary functions of `jit(math="vector")`.

Each is written once, on the traced numbers of `values`, and serves both scalars and vectors.
"""
