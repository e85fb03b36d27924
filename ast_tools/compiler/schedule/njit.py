"""The step behind `njit`: `optimize`, with the threads that Numba would have given, or more.

It declines where it finds nothing to improve, and Numba then compiles the function as it is.
"""

from __future__ import annotations

from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.normalize.error_models import pin_prange_bodies
from ast_tools.compiler.schedule import prange
from ast_tools.compiler.schedule.optimize import NOTHING_FOUND, Optimize
from ast_tools.errors import Declined


@dataclass(frozen=True)
class Njit:
    parallel: bool
    lines: tuple[int, ...]  # on which Numba has found a `prange` or the like
    is_helper: bool = False  # compiled code may be what calls it

    def __str__(self) -> str:
        return "njit(parallel=True)" if self.parallel else "njit"

    def apply(self, function: ir.Function) -> ir.Function:
        if not self.parallel:
            return _improved(Optimize(threads=False, is_helper=self.is_helper).apply(function))
        # A loop that came from a call stands on the line of that statement, and keeps its own span.
        spans = [loop.span for loop in ir.loops(function.body) if loop.span]
        loops = {loop.line for loop in ir.loops(function.body)}
        loops |= {span.line if span.file == function.span.file else 0 for span in spans}
        function = ir.applied(prange.threaded, ir.applied(pin_prange_bodies, function))
        if {*self.lines} - loops:
            text = (
                "a stencil, `pndindex` or `prange` did not become one of the function's own loops, "
                "and runs on one thread. A `for` over `prange` in its place gets threads."
            )
            function = function.noting(None, "passed over", text)
        return _improved(function)


def _improved(function: ir.Function) -> ir.Function:
    # A step that only marks a loop, as `vectorize` does, has left no note yet.
    changed = (n.topic != "passed over" and n.text != NOTHING_FOUND for n in function.notes)
    if function.schedule or any(changed):
        return function
    notes = tuple(note for note in function.notes if note.text != NOTHING_FOUND)
    raise Declined(NOTHING_FOUND, notes, was_read=True)
