"""`drawn`, with its macros expanded."""

import numpy as np

from ast_tools.backend import compiler
from ast_tools.random import bits, fast_normal, fast_uniform, normal, uniform

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def drawn(out):
    for i in range(len(out)):
        out[i, 0] = bits(7, i) % np.uint64(64)
        out[i, 1] = uniform(7, i) + fast_uniform(7, i, 1)
        out[i, 2] = (normal(7, i) > 0) + 2 * (fast_normal(7, i) > 0)
