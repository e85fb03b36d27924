"""`masked`, rewritten by vectorize("i", 4, reassociate=True)."""

import math
import operator

from ast_tools.backend import compiler
from ast_tools.runtime.guards import guard_failed, overlap
from ast_tools.runtime.vectors import (
    any_lane,
    apply,
    apply_where,
    fold,
    lanes,
    last_lane,
    load,
    load_run,
    splat,
    store,
    truth,
    where,
)

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def masked(x, counts, out):
    total = last = 0.0
    if overlap(out, x) or overlap(counts, out):
        guard_failed(
            "masked ran untransformed: `out` and `x` overlap or `counts` and `out` overlap"
        )
        for i in range(len(x)):
            value = math.sqrt(x[i] * x[i]) + x[(i + 1) % len(x)]
            if counts[i]:
                value = value + 100 // counts[i]
            while value > 20:
                value -= 7
            out[i] = last = value
            total += value
    else:
        total_lanes = splat(-0.0, 4)
        i_split = len(x) // 4 * 4
        for i_first in range(0, i_split, 4):
            i = lanes(i_first, 4)
            value = apply(math.sqrt, load(x, i) * load(x, i)) + load_run(x, (i + 1) % len(x))
            mask = truth(load(counts, i))
            value = where(
                mask, value + apply_where(mask, operator.floordiv, 100, load(counts, i)), value
            )
            running = value > 20
            while any_lane(running):
                value = where(running, value - 7, value)
                running = running & (value > 20)
            value2 = value
            value3 = value
            store(out, i, value2)
            last_lanes = value3
            total_lanes += value
            last = last_lane(last_lanes)
        if i_split < len(x):
            i = lanes(i_split, 4)
            active = i < len(x)
            value = (
                apply(math.sqrt, load(x, i, active) * load(x, i, active))
                + load_run(x, apply_where(active, operator.mod, i + 1, len(x)), active)
            )
            mask = active & truth(load(counts, i, active))
            value = where(
                mask,
                value + apply_where(mask, operator.floordiv, 100, load(counts, i, active)),
                value,
            )
            running = active & (value > 20)
            while any_lane(running):
                value = where(running, value - 7, value)
                running = running & (value > 20)
            value2 = value
            value3 = value
            store(out, i, value2, active)
            last_lanes = value3
            total_lanes = where(active, total_lanes + value, total_lanes)
            last = last_lane(last_lanes, active)
        total = total + fold(operator.add, total_lanes)
    return total, last
