"""Statement splitting: a subexpression is hoisted into an assignment of its own.

out[i] = 2 * np.sum(x[i])     ->     total = np.sum(x[i])
                                     out[i] = 2 * total
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.views import RANDOM_STATE
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.analysis.effects.raising import is_arithmetic, may_raise
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import is_array
from ast_tools.compiler.normalize.arrays import expressions, fusion, reductions
from ast_tools.compiler.options import Options

_PLAIN = (ast.Assign, ast.AugAssign, ast.Expr, ast.Return)
_FIXED = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Lambda, ast.Starred)  # never reordered


def is_rearrangeable(function: ir.Function, leaf: ast.AST) -> bool:
    """Whether the statement's operands may be reordered, as none changes what another reads."""
    if not isinstance(leaf, (*_PLAIN, ast.expr)) or any(
        type(x) in _FIXED for x in syntax.walk(leaf)
    ):
        return False
    last = getattr(leaf, "value", None) if isinstance(leaf, ast.Expr) else None
    random_calls = 0
    for call in syntax.walk(leaf):
        if not isinstance(call, ast.Call) or call is last:
            continue
        callee = syntax.bound_to(call.func)
        if is_arithmetic(callee) and len(call.args) <= getattr(callee, "nin", len(call.args)):
            continue
        effects = effects_of(function, [ir.Simple(ast.Expr(call))])
        written = effects.visible_writes
        if effects.obstacles or effects.waits or effects.signals or written - {RANDOM_STATE}:
            return False
        if written and objects.is_dufunc(callee):  # It draws a random number for each element.
            return False
        random_calls += bool(written)
    return random_calls <= 1


def find_array_work(leaf: ast.AST, reassociate: bool) -> ast.expr | None:
    """Return the first reduction or elementwise array that is an operand and always evaluated."""
    plain = isinstance(leaf, ast.Assign) and [type(x) for x in leaf.targets] == [ast.Name]
    assigned = leaf.value if plain or isinstance(leaf, ast.Expr) else None  # type: ignore[attr-defined]

    def found(node: ast.AST) -> Iterator[ast.expr]:
        if node is not assigned and not fusion.is_fused(node) and isinstance(node, ast.expr):
            if expressions.is_elementwise(node) or reductions.match_reduction(node, reassociate):
                yield node
        for child in _always_evaluated(node):
            yield from found(child)

    return next(found(leaf), None)


def _always_evaluated(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.IfExp):
        return [node.test]
    if isinstance(node, ast.BoolOp):
        return [node.values[0]]
    if isinstance(node, ast.Compare):
        return [node.left, node.comparators[0]]
    if isinstance(node, ast.Assign):  # One target may assign what the next reads.
        single = len(node.targets) == 1 and isinstance(node.targets[0], ast.Subscript)
        return [node.value, *(node.targets if single else [])]
    hidden = isinstance(node, (*syntax.COMPREHENSIONS, ast.JoinedStr))
    return [] if hidden else list(syntax.children(node))


def split(
    statement: ir.Statement, node: ast.expr, names: Names, options: Options
) -> ir.Block | None:
    """Hoist `node`. Return None if it is no proper part of the statement, or cannot go first.

    If an earlier operand may raise, that operand is hoisted instead, so that it still raises first.
    The caller then tries again.
    """
    leaf = statement.leaves[0]
    whole = isinstance(leaf, ast.Assign) and isinstance(leaf.targets[0], ast.Name)
    if whole and node is leaf.value or isinstance(node, ast.Name):  # type: ignore[attr-defined]
        return None
    if isinstance(getattr(node, "ctx", None), ast.Store) or node not in syntax.walk(leaf):
        return None
    node = next((x for x in _evaluated_before(leaf, node) if may_raise(x, options)), node)
    if syntax.type_of(node) is None or isinstance(getattr(node, "ctx", None), ast.Store):
        return None
    is_result = isinstance(leaf, ast.Return) and node is leaf.value
    name = syntax.name(names.new("result" if is_result else _name_for(node)), syntax.type_of(node))
    rest = syntax.rewrite(leaf, lambda part: name if part is node else None)
    changed = replace(statement, **{statement.LEAVES[0]: rest})  # type: ignore[arg-type]
    return ir.inherit_comments(statement, [ir.assign(name, node), changed])


def _evaluated_before(parent: ast.AST, node: ast.expr) -> Iterator[ast.expr]:
    """Yield the largest expressions that are evaluated before `node`, in order."""
    children = list(syntax.children(parent))
    if isinstance(parent, ast.Assign):
        children = [parent.value, *parent.targets]
    for child in children:
        if node in syntax.walk(child):
            yield from () if child is node else _evaluated_before(child, node)
            return
        yield from _values_in(child)


def _values_in(node: ast.AST) -> Iterator[ast.expr]:
    """Yield the node if it is evaluated where it stands, and else its parts that are."""
    if isinstance(getattr(node, "ctx", None), ast.Store):  # the target of `+=`, which is read
        is_whole = isinstance(node, ast.Subscript) and not is_array(node.value)
    else:
        is_whole = bool(syntax.type_of(node)) and not fusion.is_fused(node)
        is_whole |= isinstance(node, syntax.COMPREHENSIONS)
    if is_whole and isinstance(node, ast.expr):
        yield node
    else:
        for child in syntax.children(node):
            yield from _values_in(child)


def _name_for(node: ast.expr) -> str:
    if call := reductions.match_reduction(node, True):
        return reductions.NAMES.get(call.name, call.name) + "s" * is_array(node)
    if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
        return f"{node.value.id}_{'part' if is_array(node) else 'item'}"
    return "array" if is_array(node) else "scalar"
