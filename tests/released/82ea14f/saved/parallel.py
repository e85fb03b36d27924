"""`parallel`, rewritten by njit(parallel=True)."""

from ast_tools.backend import compiler
from ast_tools.runtime.guards import nonzero
from ast_tools.runtime.scalars import assume
from ast_tools.runtime.threads import checkpoint, hot, run_may, share

native = compiler(fastmath=False, boundscheck=False, error_model="numpy")


@native
def parallel_part(part, x, i_size, parts, step, tiles):
    hot("x")
    for tile in share(part, parts, tiles):
        checkpoint()
        i_outer = tile * i_size
        for i in range(i_outer, min(i_outer + i_size, len(x))):
            assume(i >= 0)
            x[i] += step


@native
def parallel(x, n):
    step = 12 // nonzero(n)
    i_size = max(min(len(x) // 32, 131072), 16384 // 8, 1)
    tiles = len(range(0, len(x), i_size))
    parts = max(min(tiles, 256), 1)
    run_may(parallel_part, parts, (x, i_size, parts, step, tiles), 16 * len(x))
