"""`crosswise`, rewritten by vectorize("i", 4), then vectorize("j", 4)."""

import operator

from ast_tools.backend import compiler
from ast_tools.runtime.guards import guard_failed, overlap
from ast_tools.runtime.vectors import (
    any_lane,
    compress,
    count_lanes,
    lanes,
    last_lane,
    load,
    scan,
    splat,
    store,
    where,
)

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def crosswise(x, counts, kept):
    found = running = 0
    if overlap(kept, x):
        guard_failed("crosswise ran untransformed: `kept` and `x` overlap")
        for i in range(len(x)):
            if x[i] > 5:
                kept[found] = x[i]
                found += 1
    else:
        i_split = len(x) // 4 * 4
        for i_first in range(0, i_split, 4):
            i = lanes(i_first, 4)
            mask = load(x, i) > 5
            if any_lane(mask):
                compress(kept, lanes(found, 4), load(x, i), mask)
                found += count_lanes(mask)
        if i_split < len(x):
            i = lanes(i_split, 4)
            active = i < len(x)
            mask = active & (load(x, i, active) > 5)
            if any_lane(mask):
                compress(kept, lanes(found, 4), load(x, i, active), mask)
                found += count_lanes(mask)
    j_split = len(counts) // 4 * 4
    for j_first in range(0, j_split, 4):
        j = lanes(j_first, 4)
        running_part = splat(0, 4)
        running_part += load(counts, j)
        running_lanes = scan(operator.add, running, running_part)
        running_lanes += load(counts, j)
        store(counts, j, running_lanes)
        running = last_lane(running_lanes)
    if j_split < len(counts):
        j = lanes(j_split, 4)
        active = j < len(counts)
        running_part = splat(0, 4)
        running_part = where(active, running_part + load(counts, j, active), running_part)
        running_lanes = scan(operator.add, running, running_part)
        running_lanes = where(active, running_lanes + load(counts, j, active), running_lanes)
        store(counts, j, running_lanes, active)
        running = last_lane(running_lanes, active)
    return found
