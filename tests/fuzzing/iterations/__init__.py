"""Random loops whose iterations are whole small programs, tried against plain Numba.

    scope.py        what a function has defined so far, and the tables of constructs
    values.py       expressions of each kind: numbers, tuples, arrays and calls of helpers
    statements.py   assignments, array statements, loops and jumps
    programs.py     the module of a seed, and its arguments
    trials.py       the ways to compile it, and the comparison

Every construct terminates, stays in bounds and writes an element before it reads it.
"""

from fuzzing.iterations import statements, values

# Importing them fills the tables.
__all__ = ["statements", "values"]
