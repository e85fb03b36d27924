"""`handed_on`, rewritten by parallel_sections(run="must")."""

import numpy as np

from ast_tools import Signal
from ast_tools.backend import compiler
from ast_tools.runtime.threads import fork_must

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def handed_on_section1(x, box, ready):
    box[0] = x[1]
    ready.set(1)


@native
def handed_on_section2(box, ready):
    ready.wait(1)
    got = box[0]
    return got


@native
def handed_on(x):
    ready, box = Signal(), np.zeros(1)
    _, got = fork_must(handed_on_section1, (x, box, ready), handed_on_section2, (box, ready))
    return got
