"""What a loop does with the variables that it carries from one iteration to the next."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ast_tools import ir, syntax
from ast_tools.analysis import flow, updates, witness
from ast_tools.analysis.affine import TRUE
from ast_tools.analysis.dependences import Nest
from ast_tools.analysis.updates import Fold, Update
from ast_tools.analysis.walker import effects_of
from ast_tools.errors import DependenceError, TransformError, UnsupportedError
from ast_tools.facts import Options


@dataclass(frozen=True)
class Selection:
    """`if value > best: best, at = value, i`."""

    branch: ir.If
    name: str
    fold: Fold
    passengers: tuple[str, ...]


def mentions(block: ir.Block, name: str) -> list[ast.Name]:
    every = (node for node in ir.nodes(block) if isinstance(node, ast.Name))
    return [node for node in every if node.id == name and syntax.is_local(node)]


def updates_of(block: ir.Block, name: str) -> Iterator[tuple[ir.Statement, Update]]:
    for statement in block:
        update = updates.match(statement)
        if update and isinstance(update.target, ast.Name) and update.target.id == name:
            yield statement, update
        else:
            for inner in statement.blocks:
                yield from updates_of(inner, name)


def folded(function: ir.Function, block: ir.Block, name: str) -> Fold | None:
    """The operator, if the block does nothing with this variable but fold values into it."""
    found = [update for _, update in updates_of(block, name)]
    own = {id(node) for update in found for node in update.own}
    folds = {update.fold for update in found}
    if len(folds) != 1 or any(id(node) not in own for node in mentions(block, name)):
        return None
    skipped = [node for update in found for node in update.skipped]
    if any(may_raise(node, function.options) for node in skipped):
        return None
    twice = [s.test for s, _ in updates_of(block, name) if isinstance(s, ir.If)]
    twice += [n for s, _ in updates_of(block, name) for n in ir.nodes([s]) if type(n) is ast.IfExp]
    return folds.pop() if all(is_pure(function, node) for node in twice) else None


def selected(function: ir.Function, block: ir.Block, name: str) -> Selection | None:
    for branch in ir.walk(block):
        update = updates.contest(branch) if isinstance(branch, ir.If) else None
        if not update or syntax.key(update.target) != name:
            continue
        assert isinstance(branch, ir.If)
        pairs = [
            pair for pair in updates.assignments(branch.body) or () if pair[0] is not update.target
        ]
        names = [target.id for target, _ in pairs if isinstance(target, ast.Name)]
        own = {id(node) for node in (*update.own, *(target for target, _ in pairs))}
        others = (node for each in (name, *names) for node in mentions(block, each))
        extra = [*update.skipped[:-1], *(value for _, value in pairs)]
        if len(names) < len(pairs) or any(id(node) not in own for node in others):
            return None
        if any(may_raise(node, function.options) for node in extra):
            return None
        if is_pure(function, branch.test):
            return Selection(branch, name, update.fold, tuple(dict.fromkeys(names)))
    return None


def is_pure(function: ir.Function, node: ast.expr) -> bool:
    if not any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(node)):
        return True
    effects = effects_of(function, [ir.Simple(ast.Expr(node))])
    silent = not (effects.obstacles or effects.waits or effects.signals or set(syntax.binds(node)))
    return silent and not any(access.writes for access in effects.accesses)


def may_raise(node: ast.AST, options: Options) -> bool:
    """Could it raise, or do anything else but give a value?"""
    return any(raises_itself(part, options) for part in ast.walk(node))


def raises_itself(node: ast.AST, options: Options) -> bool:
    fact = syntax.type_of(node)
    if isinstance(node, ast.BinOp | ast.AugAssign):
        right = node.right if isinstance(node, ast.BinOp) else node.value
        constant = right.value if isinstance(right, ast.Constant) else syntax.integer_of(right)
        positive = isinstance(constant, int | float) and constant > 0
        if isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod):
            return not positive and (options.error_model == "python" or not _is_real(right))
        return isinstance(node.op, ast.Pow) and not positive or bool(fact and not fact.is_number)
    if isinstance(node, ast.Call):
        return not is_arithmetic(syntax.bound_to(node.func)) or bool(fact and not fact.is_number)
    if isinstance(node, ast.Subscript):
        owner = syntax.type_of(node.value)
        if owner and owner.kind == "array":
            return options.boundscheck or not all(map(_is_plain_index, syntax.indices(node)))
        return syntax.integer_of(node.slice) is None or bool(owner and owner.kind != "tuple")
    return isinstance(node, (ast.Assert, ast.Raise, ast.NamedExpr, *syntax.COMPREHENSIONS))


def _is_real(node: ast.expr) -> bool:
    fact = syntax.type_of(node)
    return fact is not None and fact.kind != "complex"


def _is_plain_index(node: ast.expr) -> bool:
    if isinstance(node, ast.Slice):
        return node.step is None or bool(syntax.integer_of(node.step))
    fact = syntax.type_of(node)
    return fact is None or fact.is_integer


def is_arithmetic(function: object) -> bool:
    """Is this a library function of numbers that never raises in compiled code?"""
    if any(function is known for known in (len, min, max, abs, int, float, bool)):
        return True
    if isinstance(function, np.ufunc):
        return function is not np.power
    if isinstance(function, type):
        return issubclass(function, np.generic)
    name = getattr(function, "__name__", "")
    numba_type = type(function).__module__.startswith("numba.core.types")
    return (
        numba_type or getattr(math, name, None) is function or hasattr(function, "_ast_tools_pure")
    )


def carried_error(nest: Nest, loop: ir.For, name: str, summary: str, remedy: str) -> TransformError:
    reading = [n for n in mentions(loop.body, name) if not isinstance(n.ctx, ast.Store)]
    own = {id(node) for _, update in updates_of(loop.body, name) for node in update.own[:2]}
    culprit = next(
        (n for n in reading if id(n) not in own), (reading or mentions((loop,), name))[0]
    )
    level = nest.effects.levels.get(loop)
    cause = witness.through_variable(name, level, nest.given(level.domain) or TRUE) if level else ""
    return DependenceError(summary, syntax.span_of(culprit), cause, remedy)


def forbid_jumps(loop: ir.For, summary: str, allowed: tuple[type, ...] = ()) -> None:
    for jump in flow.jumps(loop.body):
        if not isinstance(jump, allowed):
            word = type(jump).__name__.lower()
            raise UnsupportedError(
                summary,
                syntax.span_of(jump),
                f"Which iterations run depends on this `{word}`, and so on their order.",
                "Record the outcome in a variable, or use unroll_by, which keeps the order.",
            )


def require_order_free(nest: Nest, loop: ir.For, summary: str, live: set[str]) -> None:
    """Refuse unless the loop's variables end up the same in whatever order its iterations run."""
    carried = flow.carried(loop)
    for name in sorted(carried):
        fold = folded(nest.function, loop.body, name)
        if fold is None or not fold.is_exact:
            remedy = f"Keep `{name}` in an array with an element for each iteration."
            if fold and fold.regroups:
                remedy = "Another order rounds differently. tile_map may regroup a float sum."
            raise carried_error(nest, loop, name, summary, remedy)
    for name in sorted(flow.assigned([loop]) & live - carried):
        raise UnsupportedError(
            summary,
            syntax.span_of(mentions((loop,), name)[0]),
            f"`{name}` is read after the loop, and which iteration assigns it last would change.",
            "Give it a new value after the loop, or use another name there.",
        )
