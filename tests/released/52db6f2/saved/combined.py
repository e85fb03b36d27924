"""`combined`, rewritten by tile_map(Blocks(3), run="serial", combine={"top": Reduce(larger, -1.0),
"spread": Overlap(add, 0.0), "seen": Overwrite(), "out": Concatenate()}).
"""

import numpy as np
from released_programs import larger

from ast_tools.backend import captured, compiler
from ast_tools.runtime.guards import guard_failed, overlap, same_view
from ast_tools.runtime.scalars import assume
from ast_tools.runtime.threads import checkpoint, run_serial, share

TABLE = captured("combined", "TABLE")

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def combined_part(part, x, index, spread, seen, out, i_count, parts, spread_edges, tiles):
    top = -1.0
    if part:
        seen = np.empty_like(seen)
    seen_written = np.zeros(seen.shape, np.bool_)
    i_first = share(part, parts, tiles).start * i_count // 3
    for tile in share(part, parts, tiles):
        checkpoint()
        i_outer = tile
        i_clear = max(i_outer * i_count // 3, i_first + 1)
        # The first iterations of a part share elements with earlier parts.
        for i in range(i_outer * i_count // 3, min(i_clear, (i_outer + 1) * i_count // 3)):
            assume(i >= 0)
            top = larger(top, x[i])
            if i - i_first < 1:
                spread_edges[part, i - i_first] += x[i]
            else:
                spread[i] += x[i]
            if i + 1 - i_first < 1:
                spread_edges[part, i + 1 - i_first] += x[i]
            else:
                spread[i + 1] += x[i]
            seen[index[i]] = i
            seen_written[index[i]] = True
            out[i] = TABLE[i]
        for i in range(i_clear, (i_outer + 1) * i_count // 3):
            assume(i >= 0)
            top = larger(top, x[i])
            spread[i] += x[i]
            spread[i + 1] += x[i]
            seen[index[i]] = i
            seen_written[index[i]] = True
            out[i] = TABLE[i]
    return top, seen, seen_written


@native
def combined_merge(left, right):
    top, seen, seen_written = left
    top_part, seen_part, seen_written_part = right
    top = np.float64(larger(top, top_part))
    for at in range(seen.shape[0]):
        if seen_written_part[at]:
            seen[at] = seen_part[at]
            seen_written[at] = True
    return top, seen, seen_written


@native
def combined(x, index, spread, seen, out):
    top = 0.0
    if (
        overlap(spread, x)
        or overlap(seen, x)
        or overlap(out, x) and not same_view(out, x)
        or overlap(index, spread)
        or overlap(seen, spread)
        or overlap(TABLE, spread)
        or overlap(out, spread)
        or overlap(index, seen)
        or overlap(index, out)
        or overlap(TABLE, seen)
        or overlap(out, seen)
        or overlap(TABLE, out)
    ):
        guard_failed(
            "combined ran untransformed: `spread` and `x` overlap or `seen` and `x` overlap or "
            "`out` and `x` overlap or `index` and `spread` overlap or `seen` and `spread` overlap "
            "or `TABLE` and `spread` overlap or `out` and `spread` overlap or `index` and `seen` "
            "overlap or `index` and `out` overlap or `TABLE` and `seen` overlap or `out` and "
            "`seen` overlap or `TABLE` and `out` overlap"
        )
        for i in range(len(x)):
            top = larger(top, x[i])
            spread[i] += x[i]
            spread[i + 1] += x[i]
            seen[index[i]] = i
            out[i] = TABLE[i]
    else:
        i_count = len(x)
        tiles = 3
        partial_size = max(seen.size + 1, 1)
        parts_that_fit = min(max(524288 // partial_size, 2), 32)
        parts_that_pay = len(x) * 28 // (16 * partial_size) + 1
        parts = max(min(tiles, parts_that_fit, parts_that_pay), 1)
        spread_edges = np.full((parts, 1), -0.0, spread.dtype)
        top_part, seen_part, seen_written_part = run_serial(
            combined_part,
            parts,
            (x, index, spread, seen, out, i_count, parts, spread_edges, tiles),
            combined_merge,
        )
        top = np.float64(larger(top, top_part))
        for part in range(parts):
            i_first = share(part, parts, tiles).start * i_count // 3
            for at2 in range(1):
                if 0 <= i_first + at2 < spread.shape[0]:
                    spread[i_first + at2] += spread_edges[part, at2]
    return top
