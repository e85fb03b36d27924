"""This module checks a loop that is marked for vectors, after any enabling rewrite that it needs.

Scans and wavefronts only get a mark here. A search becomes a vector loop and a scalar one:

for i in range(n):              i_rest = i_split = ...  # the end of the last whole vector
    if x[i] == key:     ->      for i in range(i_split):  # vectorized
        return i                    if x[i] == key:
                                        i_rest = i
                                        break
                                for i in range(i_rest, n):
                                    ...  # the original body
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from typing import ClassVar

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.edits import guarding, searches
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering import enabling
from ast_tools.compiler.lowering.vectors import prefixes, vectorizer
from ast_tools.compiler.lowering.vectors.preparation import is_jammed
from ast_tools.compiler.lowering.wavefronts import nests
from ast_tools.errors import UnsupportedError


def check(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Refuse the loop, or guard it. The result has exactly one vectorized loop in its place."""
    mark = loop.vectorized
    assert mark is not None
    if mark.origin or mark.is_buffer_fill or is_jammed(function, loop) or loop.unrolled:
        return vectorizer.check_loop(function, loop)
    target = _Vectors(loop, vectorizer.format_summary(loop))
    if loop.role == "wave":
        return target.check_existing_wavefront(function)
    return enabling.rewrite_and_run(target, function, [loop])


@dataclass(frozen=True)
class _Vectors:
    """The `enabling.Target` for one loop. `loop` is as it was before any rewrite."""

    loop: ir.Loop
    summary: str

    SEARCH_SUFFIX: ClassVar[str] = "rest"
    PREFERS_WAVEFRONT: ClassVar[bool] = False  # In a wavefront, each vector waits for the last.

    def run_loops(self, function: ir.Function, loops: list[ir.For]) -> ir.Function:
        assert isinstance(loops[0], ir.Loop)
        return vectorizer.check_loop(function, loops[0])

    def run_search(self, search: searches.Search) -> ir.Function:
        """Run whole vectors until one has a lane that would exit, and the original from there."""
        loop, rest = search.loop, search.found
        if any(isinstance(jump, ast.Continue) for jump in flow.jumps(search.probe)):
            cause = "Its `continue` is nested too deeply."
            raise UnsupportedError(self.summary, loop.span, cause, "Use `if`.")
        assert loop.vectorized is not None
        count = vectorizer.lane_count(self.loop)
        mark = replace(loop.vectorized, lanes=count, resume_variable=rest.id)
        end = syntax.name(search.names.new(f"{loop.variable}_split"), syntax.INT64)
        earlier = "min" if (loop.stride or 1) > 0 else "max"
        stop = syntax.expression(f"{earlier}(a, b)", a=end, b=loop.stop)
        body = search.probe + search.work
        new = [
            ir.assign(end, search.before_last(count)),
            ir.assign(rest, end),
            replace(loop, stop=stop, body=body, orelse=(), vectorized=mark),
            *search.rest(rest),
        ]
        placed = ir.clone(ir.inherit_comments(loop, new))
        assert isinstance(placed[2], ir.Loop)
        return vectorizer.check_loop(search.function.replace_statements([loop], placed), placed[2])

    def run_scan(
        self, function: ir.Function, loop: ir.Loop, variables: dict[str, str]
    ) -> ir.Function | None:
        found = prefixes.find_scans(function, loop)
        if found and {*variables.values()} <= {scan.name for scan in found[1]}:
            return vectorizer.check_loop(function, loop)
        return None

    def run_wavefront(self, function: ir.Function, rows: ir.Loop) -> ir.Function:
        assert rows.vectorized is not None
        mark = replace(rows.vectorized, is_wavefront=True, scalar_tail=True)
        return function.replace_statements([rows], [replace(rows, vectorized=mark)])

    def check_existing_wavefront(self, function: ir.Function) -> ir.Function:
        """Check again a wavefront that `tile_map` made, since later steps may have changed it."""
        rows = self.loop
        inner = [statement for statement in rows.body if statement.blocks]
        columns = inner[0] if len(inner) == 1 else None
        if (
            not isinstance(columns, ir.Loop)
            or (rows.stride, columns.stride, columns.role) != (1, 1, "tile")
            or columns.vectorized
            or rows.variable in syntax.names_read(*columns.bounds)
        ):
            return vectorizer.check_loop(function, rows)
        nest, after = Nest(function, [rows]), rows.body[rows.body.index(columns) + 1 :]
        reversal = nests.wavefront_reversal(nest, rows, columns, after)
        guards = nest.require_legal(reversal, self.summary, "", atomic=False)
        return self.run_wavefront(guarding.add_guards(function, [rows], guards), rows)
