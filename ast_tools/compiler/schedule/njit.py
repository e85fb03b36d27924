"""`njit`'s step is `optimize`, plus threads for each `prange` loop under `parallel=True`.

The step raises `Declined` if it changes nothing, and Numba then compiles the function as written.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.ir.decisions import Skipped
from ast_tools.compiler.normalize.error_models import pin_prange_bodies
from ast_tools.compiler.schedule import prange
from ast_tools.compiler.schedule.optimize import Optimize
from ast_tools.errors import Declined


@dataclass(frozen=True)
class Njit(Optimize):
    """The inherited field `threads` stands for `parallel=True`."""

    # The lines on which Numba found a `prange`, `pndindex` or stencil; 0 for any in another file.
    prange_lines: tuple[int, ...] = ()
    is_ufunc: bool = False  # The function is the core of a `guvectorize`.
    as_prange: tuple[int, ...] = ()  # the lines of `range` loops to plan as if they had `prange`

    def __str__(self) -> str:
        return "njit(parallel=True)" if self.threads else "njit"

    def apply(self, function: ir.Function) -> ir.Function:
        function = (
            self._parallelize(function)
            if self.threads
            else self.schedule(self.fuse_series(function))
        )
        # A step that only marks a loop, as `vectorize` does, has recorded no decision yet.
        if function.schedule or not all(isinstance(x, Skipped) for x in function.decisions):
            return function
        reason = "optimize found nothing that it could improve"
        raise Declined(reason, function.decisions, was_analysed=True)

    def _parallelize(self, function: ir.Function) -> ir.Function:
        for line in self.as_prange:
            loop = next(x for x in ir.loops(function.body) if x.line == line)
            marked = replace(loop, prange=True) if isinstance(loop, ir.Loop) else loop
            function = function.replace_statements([loop], [marked])
        # A loop that was inlined has the `line` of the call, and the `span` of its own source.
        loops = ir.loops(function.body)
        lines = {loop.line for loop in loops}
        lines |= {x.span.line if x.span.file == function.span.file else 0 for x in loops if x.span}
        function = self.fuse_series(ir.run_stage(pin_prange_bodies, function))
        function = ir.run_stage(prange.schedule_pranges, function)
        if lines.issuperset(self.prange_lines):
            return function
        reason = (
            "a stencil, `pndindex` or `prange` did not become one of the function's own loops, "
            "and runs on one thread. A `for` over `prange` in its place gets threads."
        )
        return function.record(Skipped(function.place, reason))
