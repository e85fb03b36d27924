"""`matmul`, rewritten by cutoff("i", 8), then tile({"i": 4, "j": 8, "k": 4}), then
vectorize("j_inner", 4), then unroll_by(2, "i_inner", jam=True), then stage("b", at="k_outer"), then
tile_map({"i_outer": 1}).
"""

from ast_tools.backend import compiler
from ast_tools.runtime.guards import guard_failed, overlap
from ast_tools.runtime.scalars import aligned_empty, assume
from ast_tools.runtime.threads import checkpoint, run_may, share
from ast_tools.runtime.vectors import lanes, load, store

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def matmul_part(part, a, b, c, parts, tiles):
    for tile in share(part, parts, tiles):
        checkpoint()
        i_outer = tile * 4
        for j_outer in range(0, b.shape[1], 8):
            for k_outer in range(0, a.shape[1], 4):
                b_staged = aligned_empty((2, 4, 4), b.dtype)
                for b0 in range(k_outer, min(k_outer + 4, a.shape[1], b.shape[0])):
                    for b1_first in range(j_outer, min(j_outer + 8, b.shape[1]), 4):
                        b1 = lanes(b1_first, 4)
                        active = b1 < min(j_outer + 8, b.shape[1])
                        store(
                            b_staged,
                            ((b1_first - j_outer) // 4, b0 - k_outer, lanes(0, 4)),
                            load(b, (b0, b1), active),
                        )
                i_split = i_outer + max(min(i_outer + 4, a.shape[0]) - i_outer, 0) // 2 * 2
                for i in range(i_outer, i_split, 2):
                    for j_first in range(j_outer, min(j_outer + 8, b.shape[1]), 4):
                        j = lanes(j_first, 4)
                        active = j < min(j_outer + 8, b.shape[1])
                        for k in range(k_outer, min(k_outer + 4, a.shape[1])):
                            assume(k >= 0)
                            assume(k - k_outer >= 0)
                            store(
                                c,
                                (i, j),
                                load(c, (i, j), active)
                                + a[i, k]
                                * load(
                                    b_staged, ((j_first - j_outer) // 4, k - k_outer, lanes(0, 4))
                                ),
                                active,
                            )
                            store(
                                c,
                                (i + 1, j),
                                load(c, (i + 1, j), active)
                                + a[i + 1, k]
                                * load(
                                    b_staged, ((j_first - j_outer) // 4, k - k_outer, lanes(0, 4))
                                ),
                                active,
                            )
                for i in range(i_split, min(i_outer + 4, a.shape[0])):
                    for j_first in range(j_outer, min(j_outer + 8, b.shape[1]), 4):
                        j = lanes(j_first, 4)
                        active = j < min(j_outer + 8, b.shape[1])
                        for k in range(k_outer, min(k_outer + 4, a.shape[1])):
                            assume(k >= 0)
                            assume(k - k_outer >= 0)
                            store(
                                c,
                                (i, j),
                                load(c, (i, j), active)
                                + a[i, k]
                                * load(
                                    b_staged, ((j_first - j_outer) // 4, k - k_outer, lanes(0, 4))
                                ),
                                active,
                            )


@native
def matmul(a, b, c):
    if 5 * (a.shape[0] * b.shape[1] * a.shape[1]) < 8 or overlap(a, c) or overlap(b, c):
        if overlap(a, c) or overlap(b, c):
            guard_failed("matmul ran untransformed: `a` and `c` overlap or `b` and `c` overlap")
        for i in range(a.shape[0]):
            for j in range(b.shape[1]):
                for k in range(a.shape[1]):
                    c[i, j] += a[i, k] * b[k, j]
    else:
        tiles = len(range(0, a.shape[0], 4))
        parts = max(min(tiles, 256), 1)
        run_may(
            matmul_part, parts, (a, b, c, parts, tiles), 5 * (a.shape[0] * b.shape[1] * a.shape[1])
        )
