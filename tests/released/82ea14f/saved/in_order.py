"""`in_order`, rewritten by optimize(threads=False)."""

import math

from ast_tools.backend import compiler
from ast_tools.runtime.vectors import add_in_order, apply, lanes, load, where

native = compiler(fastmath=False, boundscheck=False, error_model="python", math="vector")


@native
def in_order(x):
    total = 0.0
    if 19 * len(x) < 8192:
        for i in range(len(x)):
            total += math.exp(x[i] / 8)
    else:
        i_split = len(x) // 16 * 16
        for i_first in range(0, i_split, 16):
            i = lanes(i_first, 16)
            total_term = apply(math.exp, load(x, i) / 8)
            total = add_in_order(total, total_term)
        if i_split < len(x):
            i = lanes(i_split, 16)
            active = i < len(x)
            total_term = apply(math.exp, load(x, i, active) / 8)
            total = add_in_order(total, where(active, total_term, -0.0))
    return int(total)
