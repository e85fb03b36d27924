"""This module leaves a vector loop's inner loops in two forms: uniform `for`, and plain `while`.

for k in range(n):              going = True
    if x[k] > limit:    ->      for k in range(n):
        break                       if going:
                                        if x[k] > limit:
                                            going = False
                                    if not going:  # in every lane
                                        break
"""

from __future__ import annotations

import ast
from collections.abc import Collection
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.varying import Divergence
from ast_tools.compiler.edits import copies, jumps, prepare
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import BOOL, INT64
from ast_tools.compiler.lowering.vectors.marks import AllLanes
from ast_tools.errors import UnsupportedError


def remove_jumps(body: ir.Block, live_out: Collection[str], names: Names) -> ir.Block:
    """Remove each `continue`, and each `break` that only some lanes might take."""
    body = jumps.remove_loop_else(body, names)
    after = flow.liveness(body, live_out).after

    def convert(block: ir.Block) -> ir.Block:
        result: list[ir.Statement] = []
        for old in block:
            new = ir.map_blocks(old, convert)
            is_loop = isinstance(new, ir.Loop | ir.While)
            result += _remove_own_jumps(new, after[old], names) if is_loop else [new]  # type: ignore[arg-type]
        return tuple(result)

    return jumps.remove_continues(convert(body), names)


def _remove_own_jumps(loop: ir.Loop | ir.While, live: Collection[str], names: Names) -> ir.Block:
    going = syntax.name(names.new("going"), BOOL) if copies.has_break(loop.body) else None
    body = jumps.remove_breaks(loop.body, going, names)
    before: ir.Block = (ir.assign(going, syntax.literal(True)),) if going else ()
    if isinstance(loop, ir.While):
        tests = [going] if going else []
        tests += [] if going and syntax.value_of(loop.test) is True else [loop.test]
        return (*before, replace(loop, test=syntax.bool_op(ast.And(), tests), body=body))
    own = loop.variable in live
    hoisted, loop = prepare.canonicalize(replace(loop, body=body), names, own_index=own)
    if going:
        all_done = syntax.with_mark(syntax.negate(going), AllLanes())
        stop = ir.If(all_done, (ir.Simple(ast.Break()),))
        loop = replace(loop, body=(ir.If(going, loop.body), stop))
    return (*before, *hoisted, loop)


def convert_divergent_loops(
    body: ir.Block, divergence: Divergence, names: Names, summary: str
) -> ir.Block:
    """Make a `while` of each loop whose bounds differ between lanes."""

    def convert(loop: ir.Statement) -> ir.Block:
        if not isinstance(loop, ir.Loop):
            return (loop,)
        if divergence.varies(*loop.bounds):
            return _convert_to_while(loop, names, summary)
        if loop.variable in divergence.variables:  # Elsewhere, the same name holds a vector.
            hoisted, loop = prepare.canonicalize(loop, names, own_index=True)
            return (*hoisted, loop)
        return (loop,)

    return ir.transform(body, convert)


def _convert_to_while(loop: ir.Loop, names: Names, summary: str) -> ir.Block:
    if not loop.stride:
        cause = "The range of this inner loop differs between lanes, and its step is unknown."
        raise UnsupportedError(summary, loop.span, cause, "Give it a constant step.")
    at = syntax.name(names.new(f"{loop.variable}_next"), INT64)
    end = syntax.name(names.new(f"{loop.variable}_stop"), INT64)
    start, stop = (syntax.convert(bound, INT64) for bound in (loop.start, loop.stop))
    test = syntax.copy_with(
        expression("a < b" if loop.stride > 0 else "a > b", a=at, b=end), type=BOOL
    )
    body, last = loop.body, loop.body[-1] if loop.body else None
    if isinstance(last, ir.If) and syntax.mark_of(last.test, AllLanes):
        (going,) = body[:-1]
        assert isinstance(going, ir.If)
        test, body = syntax.bool_op(ast.And(), [going.test, test]), going.body
    advance = (
        ir.assign(loop.target, syntax.convert(at, type_of(loop.target) or INT64)),
        ir.assign(at, syntax.plus(at, loop.stride)),
    )
    repeat = ir.While(test, (*advance, *body))
    return ir.inherit_comments(loop, [ir.assign(at, start), ir.assign(end, stop), repeat])
