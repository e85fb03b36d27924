"""These functions write the last line of a refusal, when iterations cannot share a variable.

An option that can be tried out, such as `independent=`, is offered by `schedule.remedies` instead.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.effects import objects, updates
from ast_tools.compiler.ir import syntax

_KEEP_ORDER = "use unroll_by, which keeps the order."
_RECURRENCE = f"This is a recurrence, which must run in order: {_KEEP_ORDER}"


def suggest_for_variable(function: ir.Function, body: ir.Block, name: str) -> str:
    found = list(scalars.updates_of(body, name))
    signs = {update.fold.operator for _, update in found}
    if not found:
        searches = [s for s in ir.walk(body) if isinstance(s, ir.If) and updates.match_argmax(s)]
        if name in flow.assigned(searches):
            return (
                "A search for the best may only assign, in its branch, values that cannot raise "
                "and that nothing else in the loop reads. Compute the rest after the loop."
            )
        return f"If `{name}` is a temporary, assign it at the top of the body; else {_KEEP_ORDER}"
    if scalars.match_reduction(function, body, name):
        return _suggest_reduce(name, found[0][0], found[0][1])
    if len(signs) > 1:
        return f"{_RECURRENCE} A reduction has one operator for each variable."
    if signs == {"own"}:
        stated = f'combine={{"{name}": Scan(op, neutral)}}'
        return f"{_RECURRENCE} If the update is associative, pass {stated} instead."
    return f"{_RECURRENCE} In a scan, what moves `{name}` may not depend on `{name}` itself."


def suggest_for_memory(base: Base, accesses: Sequence[Access]) -> str:
    name, writes = base.label, [access for access in accesses if access.writes]
    if base.type is None:
        return f"Allocate it inside the loop, or {_KEEP_ORDER}"
    if objects.is_class_instance(base.type):
        return f"Keep the value in a variable, and store it in `{name}` after the loop."
    if base.type.kind != "array":
        return (
            "Collect the results in an array, or append them to a list that the loop never reads."
        )
    folds = {access.fold for access in accesses}
    if base.node and not syntax.is_local(base.node) and None not in folds:
        return f"Assign `{name}` to a variable before the loop, so that it can be reduced."
    if len(writes) == len(accesses) and not all(access.is_explicit for access in writes):
        return f"If the last to write should win, store as `{name}[...] =` in the loop."
    if len(folds) == 1 and (fold := folds.pop()) and fold.operator == "own":
        if fold.rounds:
            return "Each store rounds to an integer: to add up floats, use a float array."
        if update := updates.match(writes[0].statement):
            return _suggest_reduce(name, writes[0].statement, update)
    return f"Write into a second array, or {_KEEP_ORDER}"


def _suggest_reduce(name: str, statement: ir.Statement, update: updates.Update) -> str:
    """Suggest a `Reduce` for this update, filled in as far as the loop shows its arguments."""
    value = getattr(statement.leaves[0], "value", None)
    condition, operator, blanks = "If that update is associative", "op", []
    neutral: object = None
    if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Mod):
        product = isinstance(getattr(value.left, "op", None), ast.Mult)
        product = product and any(
            side in update.running_nodes for side in syntax.children(value.left)
        )
        modulus = (
            value.right if not syntax.names_read(value.right) else syntax.value_of(value.right)
        )
        shown = syntax.key(modulus) if isinstance(modulus, ast.AST) else str(modulus)
        if modulus is syntax.UNBOUND:
            shown, blanks = "m", [f"the value of `{syntax.key(value.right)}` for `m`"]
        condition = "If it is a plain sum or product with a modulus, and never overflows"
        operator, neutral = f"lambda a, b: (a {'*' if product else '+'} b) % {shown}", int(product)
    elif update.fold.function is not None and isinstance(value, ast.Call):
        operator = syntax.key(value.func)
        neutral = _known_neutral(update.fold.function)
    else:
        blanks = ["a function that joins two results for `op`"]
    if neutral is None:
        blanks.append("the value that changes nothing for `neutral`")
    stated = (
        f'combine={{"{name}": Reduce({operator}, {"neutral" if neutral is None else neutral})}}'
    )
    filled = f", with {' and '.join(blanks)}" if blanks else ""
    return f"{condition}, pass {stated}{filled}; else {_KEEP_ORDER}"


def _known_neutral(function: object) -> object:
    """Return the neutral value of a NumPy or `math` function, as text or a number, if known."""
    if not objects.is_exported_by(function, "numpy", "math"):
        return None
    name = function.__name__  # type: ignore[attr-defined]
    return {"gcd": 0, "lcm": 1, "hypot": 0.0}.get(
        name, 'float("-inf")' if "logadd" in name else None
    )
