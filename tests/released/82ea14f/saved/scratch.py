"""`scratch`, rewritten by optimize(threads=False)."""

import numpy as np

from ast_tools.backend import compiler
from ast_tools.runtime.scalars import local_empty, local_zeros

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def scratch(x):
    for i in range(len(x)):
        zeros = local_zeros(3, np.float64)
        empty = local_empty(3, np.float64)
        # line 136: empty[:] = x[i]
        for j in range(3):
            empty[j] = x[i]
        # line 137: zeros += empty
        for j2 in range(3):
            zeros[j2] += empty[j2]
        zeros[i % 3] = empty[i % 2] = 1.0
        # line 139: total = zeros.sum()
        total = 0.0
        for j3 in range(3):
            total += zeros[j3]
        # line 139: total2 = empty.sum()
        total2 = 0.0
        for j4 in range(3):
            total2 += empty[j4]
        x[i] = total + total2
