"""A selection of Numba's own tests, from the installed package, with our decorators swapped in.

    PYTHONPATH=tests python -m fuzzing.numba_suite [--jobs N] [--plain] [NAME ...]

`selection.py` lists the tests, `swapping.py` loads them, and `runner.py` runs some in one process.
"""
