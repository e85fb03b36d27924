"""What stands at the top level of the kernel: loops, and the scalar code between them."""

from fuzzing.programs.statements import body
from fuzzing.programs.writer import BLOCKS
from fuzzing.writer import Scope

ROWS, CELLS = Scope(indices=("i",)), Scope(indices=("i", "j"))


def outer_range(w):
    """`prange` is `range` in a function without `parallel=True`."""
    return "prange" if w.parallel or w.chance(15) else "range"


def rows(w, function):
    bounds = w.pick("n", "n", "n", "n", "1, n", "n - 1", "1, n - 1")
    if function == "range" and w.chance(15):
        bounds = w.pick("n - 1, -1, -1", "0, n, 2")
    w.has_margin = bounds in ("n - 1", "1, n - 1")
    return f"for i in {function}({bounds})"


@BLOCKS(lambda w: 40 if w.parallel else 18)
def single_loop(w):
    with w.block(rows(w, outer_range(w))), w.threaded("i"):
        body(w, ROWS)


@BLOCKS(16)
def nest_by_rows(w):
    with w.block(rows(w, outer_range(w))), w.threaded("i"):
        with w.block(f"for j in {w.pick('range', 'range', 'prange')}({w.pick('m', 'm', '1, m')})"):
            body(w, CELLS)
        if w.chance(20):
            body(w, ROWS, 1)


@BLOCKS(lambda w: 12 if w.parallel else 26)
def nest_by_columns(w):
    """It walks across the rows, which invites an interchange."""
    with w.block(f"for j in {outer_range(w)}(m)"), w.threaded("j"), w.block(rows(w, "range")):
        body(w, CELLS)


@BLOCKS(lambda w: 2 + 6 * w.parallel)
def grid(w):
    w.has_margin = False
    with w.block(f"for i, j in numba.pndindex({w.pick('p.shape', '(n, m)')})"), w.threaded("ij"):
        body(w, CELLS)


@BLOCKS(4)
def time_steps(w):
    with w.block("for _ in range(3)"):
        single_loop(w)


@BLOCKS(lambda w: 4 * w.parallel)
def serial_loop_beside_threads(w):
    with w.block(rows(w, "range")):
        body(w, ROWS, 1)


def scalar_division(w):
    """Outside a `prange` it raises, whatever else the function holds."""
    name = w.result(w.fresh("share"), 0.0)
    value = w.pick("n // d", "n % d", "1.0 / d", "divmod(n, d)[1]", "d ** -1", "2.0 // d")
    if w.chance(30):
        with w.block("try"):
            w.line(f"{name} = {value}")
        with w.block("except Exception"):
            w.line(f"{name} = -1.0")
    else:
        w.line(f"{name} = {value}")
