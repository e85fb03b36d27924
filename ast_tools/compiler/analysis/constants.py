"""This module is constant propagation: it finds that `n` is a constant after `n = 0.5`.

A constant is represented by its assignment, which can be repeated elsewhere, and not by its value.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.ir import syntax

Constants = Mapping[str, ir.Simple]  # each constant variable's assignment, in program order
_FOLDABLE = (ast.Constant, ast.Name, ast.Tuple, ast.UnaryOp, ast.BinOp, ast.Subscript, ast.Call)


def constants_at(function: ir.Function, statement: ir.Statement) -> Constants:
    """Return the constants on entry to a statement."""
    known: Constants = {}
    for block, owner, _ in flow.descend(function, statement):
        for earlier in block[: block.index(owner)]:
            known = constants_after(earlier, known)
        known = constants_inside(owner, known)
    shared = nonlocal_names(function)
    return kill(known, shared) if shared else known


def nonlocal_names(function: ir.Function) -> set[str]:
    """Return the variables that an inner function may assign whenever it is called."""
    return set().union(*map(_nonlocal_names, function.body))


@ir.cache_per_statement
def _nonlocal_names(statement: ir.Statement) -> set[str]:
    if not isinstance(statement, ir.Simple):
        return set().union(*map(_nonlocal_names, statement.children))
    nodes = syntax.walk(statement.node) if "body" in statement.node._fields else []  # as in a `def`
    return {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}


def constants_inside(statement: ir.Statement, known: Constants) -> Constants:
    """Return the constants at the top of each block of a statement."""
    repeats = isinstance(statement, ir.For | ir.While)
    heads = (name for leaf in statement.leaves for name in flow.rebound_names(leaf))
    return kill(known, flow.assigned([statement]) if repeats else set(heads)) if known else known


def constants_after(statement: ir.Statement, known: Constants) -> Constants:
    rest = kill(known, flow.assigned([statement])) if known else {}
    if isinstance(statement, ir.Simple) and isinstance(node := statement.node, ast.Assign):
        targets = [
            part for target in node.targets for part, _ in syntax.pair_targets(target, node.value)
        ]
        if all(isinstance(part, ast.Name) for part in targets) and _is_constant(node.value, rest):
            return {**rest, **dict.fromkeys(syntax.assigned_names(node), statement)}
    return rest


def kill(known: Constants, changed: set[str]) -> Constants:
    """Remove the changed variables, and any constant whose assignment mentions a removed one."""
    if not changed:
        return known
    lost, kept = set(changed), {}
    for name, statement in known.items():
        if lost.isdisjoint(_mentioned(statement)):
            kept[name] = statement
        else:
            lost.add(name)
    return kept


@ir.cache_per_statement
def _mentioned(statement: ir.Statement) -> set[str]:
    return {*syntax.assigned_names(statement.leaves[0]), *syntax.names_read(*statement.leaves)}


def clone_definitions(known: Constants, names: set[str]) -> ir.Block:
    """Clone the assignments that compute these constants, in program order."""
    needed, found = set(names), dict[ir.Statement, None]()
    for name, statement in reversed(list(known.items())):
        if name in needed:
            needed |= syntax.names_read(statement.node)
            found[statement] = None
    return ir.clone_uncommented(tuple(reversed(found)))


def _is_constant(node: ast.expr, known: Constants) -> bool:
    type_ = syntax.type_of(node)
    if type_ is None or not type_.is_immutable:
        return False
    if syntax.is_bound(node):
        return True
    if isinstance(node, ast.Name):
        return node.id in known
    if isinstance(node, ast.Call):
        return _is_foldable(node) and all(_is_constant(part, known) for part in node.args)
    parts = (part for part in syntax.children(node) if isinstance(part, ast.expr))
    return isinstance(node, _FOLDABLE) and all(_is_constant(part, known) for part in parts)


def _is_foldable(call: ast.Call) -> bool:
    callee = syntax.bound_to(call.func)
    converts = isinstance(callee, type) and issubclass(callee, np.number | int | float)
    in_math = getattr(math, getattr(callee, "__name__", ""), None) is callee
    pure = (
        converts
        or in_math
        or isinstance(callee, np.ufunc)
        or syntax.is_call_to(call, min, max, abs)
    )
    return pure and not call.keywords
