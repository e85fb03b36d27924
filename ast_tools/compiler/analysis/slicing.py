"""This module is program slicing: it finds the statements of a loop's body that a value needs."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.ir import syntax


def backward_slice(
    body: ir.Block,
    variables: Iterable[str] = (),
    roots: Iterable[ir.Statement] = (),
    ends: Collection[ir.Statement] = (),
) -> set[ir.Statement]:
    """Return the statements that compute these variables, or that the `roots` need to run.

    The statements in `ends` are kept too, but those that compute their operands are not.
    """
    needed, kept = set(variables), {*roots, *ends}
    every = list(ir.walk(body))
    while True:
        needed |= syntax.names_read(*(leaf for s in kept if s not in ends for leaf in s.leaves))
        more = {
            s for s in every if any(needed & set(flow.rebound_names(leaf)) for leaf in s.leaves)
        }
        more |= {s for s in every if any(inner in kept for block in s.blocks for inner in block)}
        # Keep each jump that precedes a kept statement, and every jump out of a kept inner loop.
        last = max((at for at, statement in enumerate(every) if statement in kept), default=0)
        more |= {*jump_statements(body)} & {*every[:last]}
        for loop in kept:
            if isinstance(loop, ir.For | ir.While):
                more.update(jump_statements(loop.body))
        if more <= kept:
            return kept
        kept |= more


def jump_statements(body: ir.Block) -> Iterator[ir.Statement]:
    """Yield the statements that end an iteration of the loop with this body."""
    jumps = set(flow.jumps(body))
    return (s for s in ir.walk(body) if isinstance(s, ir.Simple) and s.node in jumps)


def extract(block: ir.Block, kept: Collection[ir.Statement], bare: bool = True) -> ir.Block:
    """Copy the kept statements, sharing their nodes. `bare` drops labels, marks and comments."""

    def prune(statement: ir.Statement) -> ir.Statement:
        new = ir.map_blocks(statement, lambda inner: extract(inner, kept, bare))
        if isinstance(new, ir.Loop) and bare:
            new = replace(new, labels=(), aliases=(), unrolled=None, vectorized=None, staged=())
        if isinstance(new, ir.If) and not new.body:
            new = replace(new, test=syntax.negate(new.test), body=new.orelse, orelse=())
        return replace(new, comments=(), trailing="") if bare else new

    return tuple(prune(statement) for statement in block if statement in kept)


def is_sliceable(statement: ir.Statement) -> bool:
    """Return whether a statement may be part of a slice that runs separately from its loop."""
    if isinstance(statement, ir.Simple):
        jumps = (ast.Break, ast.Continue, ast.Return)
        return isinstance(statement.node, (ast.Assign, ast.AugAssign, *jumps))
    return isinstance(statement, ir.If | ir.While | ir.Loop)
