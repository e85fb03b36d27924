"""`guarded`, rewritten by tile_map({"i": 2}, independent=('scattered',))."""

from ast_tools.backend import compiler
from ast_tools.runtime.guards import guard_failed, overlap, self_overlap, warning_flag
from ast_tools.runtime.members import members_overlap
from ast_tools.runtime.scalars import assume
from ast_tools.runtime.threads import checkpoint, run_may, share

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def guarded_part(part, rows, i_stop, parts, tiles):
    for tile in share(part, parts, tiles):
        checkpoint()
        i_outer = tile * 2
        for i in range(i_outer, min(i_outer + 2, i_stop)):
            rows[i][:] = i


@native
def guarded_part2(part, x, order, scattered, parts, tiles):
    for tile in share(part, parts, tiles):
        if tile % 256 == 0:
            checkpoint()
        i_outer = tile * 2
        for i in range(i_outer, min(i_outer + 2, len(x))):
            assume(i >= 0)
            x[i] += 1
            scattered[order[i]] = i


@native
def guarded(x, rows, order, scattered):
    warned = warning_flag()
    if members_overlap(rows):
        guard_failed("guarded ran untransformed: arrays in `rows` overlap", warned)
        for i in range(len(rows)):
            rows[i][:] = i
    else:
        i_stop = len(rows)
        tiles = len(range(0, i_stop, 2))
        parts = max(min(tiles, 256), 1)
        run_may(guarded_part, parts, (rows, i_stop, parts, tiles), max(i_stop, 0) * 200002)
    if self_overlap(x) or overlap(order, x) or overlap(scattered, x) or overlap(order, scattered):
        guard_failed(
            "guarded ran untransformed: elements of `x` share memory with each other or `order` "
            "and `x` overlap or `scattered` and `x` overlap or `order` and `scattered` overlap",
            warned,
        )
        for i in range(len(x)):
            x[i] += 1
            scattered[order[i]] = i
    else:
        tiles = len(range(0, len(x), 2))
        parts = max(min(tiles, 256), 1)
        run_may(guarded_part2, parts, (x, order, scattered, parts, tiles), len(x) * 4)
