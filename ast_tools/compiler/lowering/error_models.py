"""This pass gives NumPy's error model to the body of a `prange` loop, and to nothing else.

An outlined part usually holds only that body, and then switches model as a whole (left). Where the
body stands beside other code, as in a guard's serial fallback, each operation becomes a call.

def scale_part(part, ...):                  def scale(x, y, out):
    numpy_errors()                              ...
    ...                                         for i in range(len(x)):
        out[i] = x[i] / y[i]                        out[i] = divide(x[i], y[i])
"""

from __future__ import annotations

import ast
import operator
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.effects.raising import is_arithmetic
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import NONE
from ast_tools.compiler.lowering.deferred_checks import defer_checks

_QUIET_OPERATORS = {
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
}
_QUIET_FUNCTIONS = (
    (operator.truediv, "divide"),
    (operator.floordiv, "floor_divide"),
    (operator.mod, "remainder"),
    (operator.pow, "power"),
    (pow, "power"),
    (divmod, "divide_with_remainder"),
)


def apply_error_models(function: ir.Function) -> ir.Function:
    if function.options.error_model == "numpy" or not function.options.honours_prange:
        return function
    definitions = tuple(
        replace(d, body=_lower_part(defer_checks(function, d.body))) for d in function.definitions
    )
    return replace(function, body=_lower_each_operation(function.body), definitions=definitions)


def _lower_part(body: ir.Block) -> ir.Block:
    if {model for node in ir.nodes(body) if (model := _model_of(node))} != {"numpy"}:
        return _lower_each_operation(body)
    switch = syntax.call(syntax.runtime("quiet.numpy_errors"), type=NONE)
    return (ir.Simple(ast.Expr(switch)), *body)


def _model_of(node: ast.AST) -> str:
    """Return the error model that an operation follows, or "" if both models agree on it."""
    if isinstance(node, ast.BinOp | ast.AugAssign):
        marked, matters = node.op, _may_divide_by_zero(node)
    elif isinstance(node, ast.Call) and node.args:
        # Numba inlines an `inline="always"` function, which then follows its caller's model.
        options = getattr(syntax.bound_to(node.func), "targetoptions", {})
        marked, matters = node, bool(_quiet_form(node)) or options.get("inline") == "always"  # type: ignore[assignment]
    else:
        return ""
    return (syntax.info(marked).error_model or "python") if matters else ""


def _may_divide_by_zero(node: ast.BinOp | ast.AugAssign) -> bool:
    left, _, right = ast.iter_child_nodes(node)
    types = [type_ for part in (left, right) if (type_ := syntax.type_of(part))]
    if type(node.op) not in _QUIET_OPERATORS or not all(type_.is_number for type_ in types):
        return False
    constant, kind = syntax.value_of(right), getattr(syntax.type_of(right), "kind", "int")
    if isinstance(node.op, ast.Pow):  # Numba has other code for an exponent that is a constant.
        return kind == "int" and constant is syntax.UNBOUND
    return constant is syntax.UNBOUND or not constant


def _quiet_form(call: ast.Call) -> tuple[ast.expr, str] | None:
    """Find the `pow` in `pow(a, b)` or `apply(pow, a, b)`, and its name in `runtime.quiet`."""
    is_runtime = isinstance(syntax.bound_to(call.func), syntax.Import)
    for part in call.args[:2] if is_runtime else [call.func]:
        for function, name in _QUIET_FUNCTIONS:
            if syntax.bound_to(part) is function:
                return part, name
    return None


def _lower_each_operation(block: ir.Block) -> ir.Block:
    if not any(_model_of(node) == "numpy" for node in ir.nodes(block)):
        return block
    return ir.map_leaves(block, _convert_to_calls)


def _convert_to_calls(node: ast.AST) -> ast.AST:
    node = syntax.map_children(node, _convert_to_calls)
    if _model_of(node) != "numpy":
        return node
    if isinstance(node, ast.Call):
        if not (found := _quiet_form(node)):
            return node
        old, new = found[0], syntax.runtime(f"quiet.{found[1]}")
        return syntax.map_children(node, lambda child: new if child is old else child)
    assert isinstance(node, ast.BinOp | ast.AugAssign)
    function = syntax.runtime(f"quiet.{_QUIET_OPERATORS[type(node.op)]}")
    if isinstance(node, ast.BinOp):
        return syntax.call(function, node.left, node.right, type=syntax.type_of(node))
    calls = (part for part in ast.walk(node.target) if isinstance(part, ast.Call))
    if not all(is_arithmetic(syntax.bound_to(call.func)) for call in calls):
        return node  # The target's index must be evaluated only once.
    before = syntax.as_load(syntax.clone(node.target))
    after = syntax.call(function, before, node.value, type=syntax.type_of(node))
    return ir.assign(node.target, after).node
