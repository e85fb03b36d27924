"""`met`, rewritten by parallel_sections(run="must")."""

from ast_tools import Barrier, Signal
from ast_tools.backend import compiler
from ast_tools.runtime.threads import fork_must

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def met_section1(alone, ready):
    alone.wait()
    ready.set(1)


@native
def met_section2(x, ready):
    ready.wait(1)
    got = x[1]
    return got


@native
def met(x):
    alone, ready = Barrier(1), Signal()
    _, got = fork_must(met_section1, (alone, ready), met_section2, (x, ready))
    return got
