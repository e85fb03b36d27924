"""Which variables hold a value that the compiler knows, as `n` does after `n = 0.5`."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.ir import syntax

Known = Mapping[str, ir.Simple]  # for each variable, in the order of the text, its assignment
_PARTS = (ast.Constant, ast.Name, ast.Tuple, ast.UnaryOp, ast.BinOp, ast.Subscript, ast.Call)


def known_at(function: ir.Function, statement: ir.Statement) -> Known:
    """The constants on reaching a statement."""
    known: Known = {}
    path = ir.route(function.body, statement)
    for (_, block), (owner, _) in zip(path, [*path[1:], (statement, ())], strict=True):
        assert owner is not None
        for earlier in block[: block.index(owner)]:
            known = after(earlier, known)
        known = inside(owner, known)
    shared = shared_with_closures(function)
    return without(known, shared) if shared else known


def shared_with_closures(function: ir.Function) -> set[str]:
    """The variables that an inner function may assign at any time."""
    statements = (s for s in ir.walk(function.body) if isinstance(s, ir.Simple))
    closures = [s for s in statements if "body" in s.node._fields]
    return {name for n in ir.nodes(closures) if isinstance(n, ast.Nonlocal) for name in n.names}


def inside(statement: ir.Statement, known: Known) -> Known:
    """The constants at the top of each block of a statement."""
    repeats = isinstance(statement, ir.For | ir.While)
    heads = (name for leaf in statement.leaves for name in flow.binds(leaf))
    return without(known, flow.assigned([statement]) if repeats else set(heads)) if known else known


def after(statement: ir.Statement, known: Known) -> Known:
    rest = without(known, flow.assigned([statement])) if known else {}
    if isinstance(statement, ir.Simple) and isinstance(node := statement.node, ast.Assign):
        targets = [part for target in node.targets for part, _ in syntax.pairs(target, node.value)]
        if all(isinstance(part, ast.Name) for part in targets) and _is_constant(node.value, rest):
            return {**rest, **dict.fromkeys(syntax.binds(node), statement)}
    return rest


def without(known: Known, changed: set[str]) -> Known:
    """Less these variables, and those whose assignments could no longer be repeated."""
    lost, kept = set(changed), {}
    for name, statement in known.items():
        if lost.isdisjoint([*syntax.binds(statement.node), *syntax.variables(statement.node)]):
            kept[name] = statement
        else:
            lost.add(name)
    return kept


def definitions(known: Known, names: set[str]) -> ir.Block:
    """Clones of the assignments that give these constants their values."""
    needed, found = set(names), dict[ir.Statement, None]()
    for name, statement in reversed(list(known.items())):
        if name in needed:
            needed |= syntax.variables(statement.node)
            found[statement] = None
    return ir.without_comments(tuple(reversed(found)))


def _is_constant(node: ast.expr, known: Known) -> bool:
    type_ = syntax.type_of(node)
    if type_ is None or not type_.is_immutable:
        return False
    if syntax.is_bound(node):
        return True
    if isinstance(node, ast.Name):
        return node.id in known
    if isinstance(node, ast.Call):
        return _folds(node) and all(_is_constant(part, known) for part in node.args)
    parts = (part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
    return isinstance(node, _PARTS) and all(_is_constant(part, known) for part in parts)


def _folds(call: ast.Call) -> bool:
    callee = syntax.bound_to(call.func)
    converts = isinstance(callee, type) and issubclass(callee, np.number | int | float)
    in_math = getattr(math, getattr(callee, "__name__", ""), None) is callee
    pure = converts or in_math or isinstance(callee, np.ufunc) or syntax.calls(call, min, max, abs)
    return pure and not call.keywords
