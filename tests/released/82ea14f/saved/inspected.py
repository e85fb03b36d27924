"""`inspected`, rewritten by tile_map({"i": 2}), then tile_map({"j": 2})."""

from ast_tools.backend import compiler
from ast_tools.runtime.claims import claim, claim_range, entry, unclaimed
from ast_tools.runtime.guards import guard_failed, overlap, warning_flag
from ast_tools.runtime.scalars import assume
from ast_tools.runtime.threads import checkpoint, run_may, share

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def inspected_collides(order, x):
    claimed = unclaimed(len(x))
    for i in range(len(order)):
        if not claim(claimed, (len(x),), (entry(order, order[i]),)):
            return True
    return False


@native
def inspected_collides2(starts, y):
    claimed = unclaimed(len(y))
    for j in range(len(starts) - 1):
        if not claim_range(claimed, len(y), starts[j], starts[j] + 2):
            return True
    return False


@native
def inspected_part(part, order, x, y, parts, tiles):
    for tile in share(part, parts, tiles):
        if tile % 256 == 0:
            checkpoint()
        i_outer = tile * 2
        for i in range(i_outer, min(i_outer + 2, len(order))):
            assume(i >= 0)
            if y[0] >= 0:
                x[order[order[i]]] = x[order[order[i]]] * 2 + i


@native
def inspected_part2(part, starts, y, parts, tiles):
    for tile in share(part, parts, tiles):
        checkpoint()
        j_outer = tile * 2
        for j in range(j_outer, min(j_outer + 2, len(starts) - 1)):
            assume(j >= 0)
            for k in range(starts[j], starts[j] + 2):
                y[k] = y[k] * 2 + j


@native
def inspected(order, starts, x, y):
    warned = warning_flag()
    if (
        overlap(x, y)
        or overlap(order, x)
        or len(x) // 1024 > len(order) * 11
        or inspected_collides(order, x)
    ):
        if overlap(x, y) or overlap(order, x) or not len(x) // 1024 > len(order) * 11:
            guard_failed(
                "inspected ran untransformed: `x` and `y` overlap or `order` and `x` overlap or "
                "`order` may lead two iterations to one element of `x`",
                warned,
            )
        for i in range(len(order)):
            if y[0] >= 0:
                x[order[order[i]]] = x[order[order[i]]] * 2 + i
    else:
        tiles = len(range(0, len(order), 2))
        parts = max(min(tiles, 256), 1)
        run_may(inspected_part, parts, (order, x, y, parts, tiles), 11 * len(order))
    if (
        overlap(starts, y)
        or len(y) // 1024 > max(len(starts) - 1, 0) * 256
        or inspected_collides2(starts, y)
    ):
        if overlap(starts, y) or not len(y) // 1024 > max(len(starts) - 1, 0) * 256:
            guard_failed(
                "inspected ran untransformed: `starts` and `y` overlap or `starts` may lead two "
                "iterations to one element of `y`",
                warned,
            )
        for j in range(len(starts) - 1):
            for k in range(starts[j], starts[j] + 2):
                y[k] = y[k] * 2 + j
    else:
        tiles = len(range(0, len(starts) - 1, 2))
        parts = max(min(tiles, 256), 1)
        run_may(inspected_part2, parts, (starts, y, parts, tiles), 800000 * max(len(starts) - 1, 0))
