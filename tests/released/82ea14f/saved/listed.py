"""`listed`, rewritten by tile_map({"i": 1}), then tile_map({"j": 1})."""

from ast_tools.backend import compiler
from ast_tools.runtime.guards import guard_failed, warning_flag
from ast_tools.runtime.members import lists_overlap, members_overlap, members_repeat
from ast_tools.runtime.threads import checkpoint, run_may, share

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def listed_part(part, rows, others, i_stop, parts, tiles):
    for tile in share(part, parts, tiles):
        checkpoint()
        i_outer = tile
        for i in range(i_outer, min(i_outer + 1, i_stop)):
            rows[i][0] = others[i][1]


@native
def listed_part2(part, lists, j_stop, parts, tiles):
    for tile in share(part, parts, tiles):
        if tile % 256 == 0:
            checkpoint()
        j_outer = tile
        for j in range(j_outer, min(j_outer + 1, j_stop)):
            lists[j][0] = j


@native
def listed(rows, others, lists):
    warned = warning_flag()
    if members_overlap(rows) or lists_overlap(others, rows):
        guard_failed(
            "listed ran untransformed: arrays in `rows` overlap or `others` and `rows` overlap",
            warned,
        )
        for i in range(len(rows)):
            rows[i][0] = others[i][1]
    else:
        i_stop = len(rows)
        tiles = max(i_stop, 0)
        parts = max(min(tiles, 256), 1)
        run_may(
            listed_part,
            parts,
            (rows, others, i_stop, parts, tiles),
            max(i_stop, 0) * (len(others) + len(rows)),
        )
    if members_repeat(lists):
        guard_failed("listed ran untransformed: lists in `lists` overlap", warned)
        for j in range(len(lists)):
            lists[j][0] = j
    else:
        j_stop = len(lists)
        tiles = max(j_stop, 0)
        parts = max(min(tiles, 256), 1)
        run_may(listed_part2, parts, (lists, j_stop, parts, tiles), 2 * max(j_stop, 0))
