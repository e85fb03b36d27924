"""Enabling rewrites break a loop's dependence, so that threads or vector lanes can run it.

    the loop                            the rewrite                     what it leaves
    if x[i] == key: break               speculation (`searches`)        a probe, and the work
    out[i] = out[i - 1] + x[i]          forwarding (`forwarding`)       a scan of a variable
    d[j] = min(d[j], d[k] + w[j])       index-set splitting (`pivots`)  independent iterations
    d[i, j] = d[i - 1, j] + d[i, j - 1] wavefront (`wavefronts`)        rows that can overlap

This module chooses the rewrite. A `Target` says how threads or vectors run each resulting form.
"""

from __future__ import annotations

from contextlib import suppress
from typing import ClassVar, Protocol

from ast_tools.compiler import ir
from ast_tools.compiler.edits import forwarding, guarding, pivots, prepare, searches
from ast_tools.compiler.lowering.wavefronts import nests
from ast_tools.errors import DependenceError, TransformError


class Target(Protocol):
    """A way to run iterations together. A method declines its form by raising `TransformError`."""

    SEARCH_SUFFIX: ClassVar[str]  # ends the name of the variable in which a probe leaves its index
    # Whether a nest that is a wavefront becomes one even if another rewrite would suit it too.
    PREFERS_WAVEFRONT: ClassVar[bool]

    @property
    def summary(self) -> str:
        """The first line of a refusal."""

    def run_loops(self, function: ir.Function, loops: list[ir.For]) -> ir.Function:
        """Run the loops as they are, or raise `DependenceError`."""

    def run_search(self, search: searches.Search) -> ir.Function: ...

    def run_scan(
        self, function: ir.Function, loop: ir.Loop, variables: dict[str, str]
    ) -> ir.Function | None:
        """`variables` names the variable that now carries each array's element. None declines."""

    def run_wavefront(self, function: ir.Function, rows: ir.Loop) -> ir.Function: ...


def rewrite_and_run(target: Target, function: ir.Function, loops: list[ir.For]) -> ir.Function:
    """Give the loops, outermost first, to the target, after an enabling rewrite if they need one.

    If no rewrite helps, the refusal is that of the loops as the user wrote them.
    """
    if len(loops) == 1 and searches.find_exits(loops[0]):
        search = searches.split_search(function, loops[0], target.summary, target.SEARCH_SUFFIX)
        return target.run_search(search)
    try:
        return target.run_loops(function, loops)
    except DependenceError:
        rewrites = [_try_scan, _try_pivot] if len(loops) == 1 else []
        rewrites.insert(0 if target.PREFERS_WAVEFRONT else len(rewrites), _try_wavefront)
        for rewrite in rewrites:
            with suppress(TransformError):
                if result := rewrite(target, function, loops):
                    return result
        raise


def _try_scan(target: Target, function: ir.Function, loops: list[ir.For]) -> ir.Function | None:
    function, loop = prepare.canonicalize_in(
        guarding.add_guards(function, loops), loops[0], target.summary
    )
    found = forwarding.forward_stores(function, loop)
    return target.run_scan(*found) if found else None


def _try_pivot(target: Target, function: ir.Function, loops: list[ir.For]) -> ir.Function | None:
    found = pivots.split_at_pivot(function, loops[0], target.summary)
    return target.run_loops(found[0], [found[1]]) if found else None


def _try_wavefront(
    target: Target, function: ir.Function, loops: list[ir.For]
) -> ir.Function | None:
    rows, *inner = loops
    if inner and inner != [nests.find_column_loop(rows)]:
        return None
    found = nests.make_wavefront(function, rows, target.summary)
    return target.run_wavefront(*found) if found else None
