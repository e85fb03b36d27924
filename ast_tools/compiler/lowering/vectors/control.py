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
from ast_tools.compiler.analysis.varying import Divergence, Going, private_arrays
from ast_tools.compiler.edits import copies, jumps, prepare
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import BOOL, INT64
from ast_tools.compiler.lowering.masks import is_costly
from ast_tools.compiler.lowering.vectors.marks import AllLanes
from ast_tools.errors import UnsupportedError


def remove_jumps(body: ir.Block, live_out: Collection[str], names: Names) -> ir.Block:
    """Remove each `continue`, and each `break` that only some lanes might take."""
    body = ir.transform(jumps.remove_loop_else(body, names), lambda s: _sink_exits(s, names))
    body = _absorb_final_stores(body, live_out)
    after = flow.liveness(body, live_out).after

    def convert(block: ir.Block) -> ir.Block:
        result: list[ir.Statement] = []
        for old in block:
            new = ir.map_blocks(old, convert)
            if isinstance(new, ir.Loop | ir.While):
                result += _remove_own_jumps(new, after[old], names)
            else:
                result.append(new)
        return tuple(result)

    return jumps.remove_continues(convert(body), names)


def _sink_exits(loop: ir.Statement, names: Names) -> ir.Block:
    """Move below the loop any costly work before a `break`, where all lanes can share one run."""
    if not isinstance(loop, ir.Loop | ir.While) or private_arrays(loop.body):
        return (loop,)
    before, after = list[ir.Statement](), list[ir.Statement]()

    def visit(arm: ir.Block) -> ir.Block:
        work, own = arm[:-1], list(flow.jumps(arm))
        if len(own) != 1 or not isinstance(own[0], ast.Break) or own[0] is not arm[-1].leaves[0]:
            return tuple(ir.map_blocks(s, visit) if isinstance(s, ir.If) else s for s in arm)
        if not is_costly(ir.nodes(work)) and not ir.loops(work):
            return arm
        flag = syntax.name(names.new("stopped"), BOOL)
        before.append(ir.assign(flag, syntax.literal(False)))
        after.append(ir.If(flag, work))
        return ir.assign(flag, syntax.literal(True)), arm[-1]

    body = tuple(ir.map_blocks(s, visit) if isinstance(s, ir.If) else s for s in loop.body)
    if not after:
        return (loop,)
    return ir.inherit_comments(loop, [*before, replace(loop, body=body, comments=()), *after])


def _absorb_final_stores(body: ir.Block, live_out: Collection[str]) -> ir.Block:
    """Move into a `while` the store that follows it, if only that needs the loop's last count.

    In an insertion sort, all the lanes that are still running then have the same `j`.

    while j >= 0 and a[j] > key:            while True:
        a[j + 1] = a[j]                         if not (j >= 0 and a[j] > key):
        j -= 1                      ->              a[j + 1] = key
    a[j + 1] = key                                  break
                                                ...
    """
    private = private_arrays(body)
    after = flow.liveness(body, live_out).after if private else {}

    def visit(block: ir.Block) -> ir.Block:
        result: list[ir.Statement] = []
        for old in block:
            loop, node = result[-1] if result else None, old.leaves[0]
            place = node.targets[0] if isinstance(node, ast.Assign) else None
            if isinstance(loop, ir.While) and isinstance(place, ast.Subscript):
                counters = syntax.names_read(place.slice) & flow.assigned([loop])
                is_last_use = syntax.key(place.value) in private and counters.isdisjoint(after[old])
                if counters and is_last_use and not copies.has_break(loop.body):
                    leave = ir.If(syntax.negate(loop.test), (old, ir.Simple(ast.Break())))
                    result[-1] = replace(loop, test=syntax.literal(True), body=(leave, *loop.body))
                    continue
            result.append(ir.map_blocks(old, visit))
        return tuple(result)

    return visit(body) if private else body


def _remove_own_jumps(loop: ir.Loop | ir.While, live: Collection[str], names: Names) -> ir.Block:
    going = None
    if copies.has_break(loop.body):
        going = syntax.with_mark(syntax.name(names.new("going"), BOOL), Going())
    body = jumps.remove_breaks(loop.body, going, names)
    before: ir.Block = (ir.assign(going, syntax.literal(True)),) if going else ()
    if isinstance(loop, ir.While):
        tests: list[ast.expr] = [going] if going else []
        tests += [] if going and syntax.value_of(loop.test) is True else [loop.test]
        new = replace(loop, test=syntax.bool_op(ast.And(), tests), body=body)
        return ir.inherit_comments(loop, [*before, new])
    own = loop.variable in live
    hoisted, loop = prepare.canonicalize(replace(loop, body=body), names, own_index=own)
    if going:
        all_done = syntax.with_mark(syntax.negate(going), AllLanes())
        stop = ir.If(all_done, (ir.Simple(ast.Break()),))
        loop = replace(loop, body=(ir.If(going, loop.body), stop))
    return ir.inherit_comments(replace(loop, comments=()), [*before, *hoisted, loop])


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
