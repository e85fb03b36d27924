"""`doubled`, rewritten by tile_map(Blocks(2), run="must")."""

from ast_tools import GuardError
from ast_tools.backend import compiler
from ast_tools.runtime.guards import overlap, same_view
from ast_tools.runtime.scalars import assume
from ast_tools.runtime.threads import checkpoint, run_must, share

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def doubled_part(part, x, out, i_count, parts, tiles):
    for tile in share(part, parts, tiles):
        checkpoint()
        i_outer = tile
        for i in range(i_outer * i_count // 2, (i_outer + 1) * i_count // 2):
            assume(i >= 0)
            out[i] = 2 * x[i]


@native
def doubled(x, out):
    if overlap(out, x) and not same_view(out, x):
        raise GuardError('doubled cannot run under run="must": `out` and `x` overlap')
    i_count = len(x)
    tiles = 2
    parts = tiles
    run_must(doubled_part, parts, (x, out, i_count, parts, tiles))
