"""Random loop nests under random stacks of steps, tried against the plain function.

To add a construct, write one function under the decorator of its table:

    loops.py        @BODIES      what stands in a loop that holds another
    statements.py   @PRELUDES    what defines a name;  @STATEMENTS  what has an effect
    expressions.py  @OPERANDS, @WHOLES, @TESTS and @INDICES
    helpers.py      the same tables, for constructs that call a function
    idioms.py       and for bundles, indices from data, flags, scratch and heaps
    steps.py        @STEPS       a decorator to propose

A construct need not keep its indices in bounds: `arguments.py` grows each array until the plain
function runs. A new array is a line of `RANKS` in `writer.py`.

`series.py` writes pipelines and time loops.
`iterations/` fuzzes loops with helpers, tuples and private arrays in lanes. `programs/` fuzzes
whole programs under `njit`, and `numba_suite/` runs Numba's own tests on it.
"""

from fuzzing import expressions, helpers, idioms, loops, statements

# Importing them fills the tables.
__all__ = ["expressions", "helpers", "idioms", "loops", "statements"]
