"""An ordered reduction keeps a float sum's bits: lanes compute terms, and a scalar adds them.

total += np.exp(x[i])   ->   total_term = apply(np.exp, load(x, i))
                             total = add_in_order(total, total_term)

The additions get no faster, so this pays only if a term costs more to compute than to add.

`best = max(x[i], best)` is also kept in order, since a NaN makes it forget what came before.
"""

from __future__ import annotations

import ast

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.effects.folds import Fold
from ast_tools.compiler.analysis.varying import find_variables
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type


def neutral_term(type_: Type) -> ast.expr:
    """Adding minus zero changes no float, not even the sign of a zero."""
    return syntax.typed_literal(-0.0, type_)


def extract_terms(
    body: ir.Block, name: str, type_: Type, names: Names
) -> tuple[ir.Block, list[ast.expr]] | None:
    """Turn each `name += x` into `term = x`. Return the new body and the `term` variables."""
    inner_loops = [s for s in ir.walk(body) if isinstance(s, ir.For | ir.While)]
    updates = [statement for statement, _ in scalars.updates_of(body, name)]
    if scalars.mentions(tuple(inner_loops), name) or type_.kind != "float":
        return None
    terms: list[ast.expr] = []
    for update in updates:
        if (value := _match_term(update, name, type_)) is None:
            return None
        terms.append(term := syntax.name(names.new(f"{name}_term"), type_))
        may_be_skipped = update not in body or any(flow.jumps(body))
        new = ir.inherit_comments(update, [ir.assign(term, value)])
        body = ir.replace_statements(body, [update], new)
        if may_be_skipped:
            body = (ir.assign(term, neutral_term(type_)), *body)
    return body, terms


def extract_candidate(
    body: ir.Block, name: str, fold: Fold, names: Names
) -> tuple[ir.Block, list[ast.expr]] | None:
    """Turn `name = max(x, name)`, which a NaN resets, into `term = x`. It must always run."""
    (update, found), *others = scalars.updates_of(body, name)
    value = getattr(update.leaves[0], "value", None)
    if others or update not in body or any(flow.jumps(body)) or not fold.later_wins:
        return None
    if isinstance(value, ast.IfExp):
        value = value.orelse if value.body in found.running_nodes else value.body
    elif isinstance(value, ast.Call):
        value = value.args[0]
    else:
        return None
    term = syntax.name(names.new(f"{name}_term"), fold.type)
    new = ir.inherit_comments(update, [ir.assign(term, syntax.convert(value, fold.type))])
    return ir.replace_statements(body, [update], new), [term]


def shared_term(statement: ir.Statement) -> ast.expr | None:
    """Return what `out[t] += term` adds, if it rounds just once, to the array's float type."""
    node = statement.leaves[0]
    if not isinstance(node, ast.AugAssign) or not isinstance(node.target, ast.Subscript):
        return None
    type_, array = syntax.type_of(node.target), syntax.type_of(node.target.value)
    if not (type_ and type_.kind == "float" and array and array.kind == "array") or array.packed:
        return None
    return _match_term(statement, syntax.key(node.target), type_)


def find_shared_sums(loop: ir.Loop) -> set[ast.AST]:
    """Return the updates of a flattened loop that add to one element from every lane."""
    if not (loop.vectorized and loop.vectorized.min_trips):
        return set()
    updates = [s for s in ir.walk(loop.body) if not s.blocks and shared_term(s) is not None]
    varying = find_variables(loop) if updates else set()
    nodes = (x for x in ir.nodes(updates) if isinstance(x, ast.AugAssign))
    return {x for x in nodes if varying.isdisjoint(syntax.names_read(x.target))}


def _match_term(update: ir.Statement, name: str, type_: Type) -> ast.expr | None:
    """Return what the statement adds, if it rounds the sum just once, and to this type."""
    node = update.node if isinstance(update, ir.Simple) else None
    if isinstance(node, ast.AugAssign):
        operation, sides = node, (node.target, node.value)
    elif isinstance(node, ast.Assign) and isinstance(node.value, ast.BinOp):
        operation, sides = node.value, (node.value.left, node.value.right)  # type: ignore[assignment]
    else:
        return None
    subtracts = isinstance(operation.op, ast.Sub)
    if not (subtracts or isinstance(operation.op, ast.Add)) or syntax.type_of(operation) != type_:
        return None
    own, other = sides if subtracts or syntax.key(sides[0]) == name else sides[::-1]
    if syntax.key(own) != name or syntax.type_of(own) != type_:
        return None
    value = syntax.convert(other, type_)
    return syntax.expression("-v", v=value) if subtracts else value
