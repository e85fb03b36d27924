"""Random whole programs under `njit`, run natively with Numba's import and with ours.

    PYTHONPATH=tests python -m fuzzing.programs FIRST_SEED COUNT --failures FOLDER

To add a construct, write one function under the decorator of its table:

    values.py       @FLOATS, @WHOLES, @TESTS and @POSITIONS
    callees.py      the same tables and @STATEMENTS, for constructs that call a function
    statements.py   @STATEMENTS  what stands in a loop
    arrays.py       @STATEMENTS and @BLOCKS, for array code
    blocks.py       @BLOCKS      what stands at the top level of the kernel

`writer.py` states the rules that keep a program memory-safe and deterministic. `borrowed.py` makes
programs of the nests and array code that the other fuzzers write. `oracle.py` judges a program.
"""
