"""`scanned`, rewritten by tile_map(Blocks(3), combine={"top": Scan(larger, -1.0)}, exact=True)."""

import numpy as np
from released_programs import larger

from ast_tools.backend import compiler
from ast_tools.runtime.guards import guard_failed, overlap, same_view
from ast_tools.runtime.scalars import assume
from ast_tools.runtime.threads import checkpoint, run_may, share

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def scanned_part(part, x, i_count, parts, tiles, top_parts):
    top_part = -1.0
    for tile in share(part, parts, tiles):
        checkpoint()
        i_outer = tile
        if part + 1 < parts:
            for i in range(i_outer * i_count // 3, (i_outer + 1) * i_count // 3):
                assume(i >= 0)
                top_part = larger(top_part, x[i])
            top_parts[part] = top_part


@native
def scanned_part2(part, x, out, i_count, parts, tiles, top_parts):
    top = top_parts[part]
    for tile in share(part, parts, tiles):
        checkpoint()
        i_outer = tile
        for i in range(i_outer * i_count // 3, (i_outer + 1) * i_count // 3):
            assume(i >= 0)
            top = larger(top, x[i])
            out[i] = top
    return top


@native
def scanned_merge(left, right):
    top = left
    top_part2 = right
    top = top_part2
    return top


@native
def scanned(x, out):
    top = 0.0
    if overlap(out, x) and not same_view(out, x):
        guard_failed("scanned ran untransformed: `out` and `x` overlap")
        for i in range(len(x)):
            top = larger(top, x[i])
            out[i] = top
    else:
        i_count = len(x)
        tiles = 3
        parts = max(min(tiles, 256), 1)
        # Find where `top` stands as each part starts.
        top_parts = np.full(parts, -1.0)
        run_may(scanned_part, parts, (x, i_count, parts, tiles, top_parts), 18 * len(x))
        for part in range(parts):
            top_part = top_parts[part]
            top_parts[part] = top
            top = np.float64(larger(top, top_part))
        top_part2 = run_may(
            scanned_part2,
            parts,
            (x, out, i_count, parts, tiles, top_parts),
            18 * len(x),
            scanned_merge,
        )
        top = top_part2
