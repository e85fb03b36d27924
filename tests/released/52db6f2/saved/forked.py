"""`forked`, rewritten by parallel_sections."""

from ast_tools.backend import compiler
from ast_tools.runtime.threads import fork_may

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def forked_section1(x):
    return x.min()


@native
def forked_section2(x):
    return x.max()


@native
def forked(x):
    low, high = fork_may(forked_section1, (x,), forked_section2, (x,), 16 * len(x))
    return high - low
