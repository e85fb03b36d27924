"""Giving NumPy's error model to what a `prange` loop's author wrote, and to nothing else.

The function that runs a part of the loop usually holds nothing but that body, and takes the model
as a whole. Where such operations stand beside others, as in the serial copy behind a guard, each is
spelt as a call.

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

_OF_OPERATOR = {
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
}
_OF_FUNCTION = (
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
        replace(d, body=_in_part(defer_checks(function, d.body))) for d in function.definitions
    )
    return replace(function, body=_one_by_one(function.body), definitions=definitions)


def _in_part(body: ir.Block) -> ir.Block:
    if {model for node in ir.nodes(body) if (model := _model_of(node))} != {"numpy"}:
        return _one_by_one(body)
    switch = syntax.call(syntax.runtime("quiet.numpy_errors"), type=NONE)
    return (ir.Simple(ast.Expr(switch)), *body)


def _model_of(node: ast.AST) -> str:
    """The model that an operation follows, or "" if it does the same under both."""
    if isinstance(node, ast.BinOp | ast.AugAssign):
        marked, matters = node.op, _may_divide_by_zero(node)
    elif isinstance(node, ast.Call) and node.args:
        # Numba pastes an `inline="always"` function into whichever function calls it.
        options = getattr(syntax.bound_to(node.func), "targetoptions", {})
        marked, matters = node, bool(_quiet_form(node)) or options.get("inline") == "always"  # type: ignore[assignment]
    else:
        return ""
    return (syntax.info(marked).error_model or "python") if matters else ""


def _may_divide_by_zero(node: ast.BinOp | ast.AugAssign) -> bool:
    left, right = _operands(node)
    types = [type_ for part in (left, right) if (type_ := syntax.type_of(part))]
    if type(node.op) not in _OF_OPERATOR or not all(type_.is_number for type_ in types):
        return False
    constant, kind = syntax.value_of(right), getattr(syntax.type_of(right), "kind", "int")
    if isinstance(node.op, ast.Pow):  # Numba has other code for an exponent that is a constant.
        return kind == "int" and constant is syntax.UNBOUND
    return constant is syntax.UNBOUND or not constant


def _operands(node: ast.BinOp | ast.AugAssign) -> tuple[ast.expr, ast.expr]:
    return (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)


def _quiet_form(call: ast.Call) -> tuple[ast.expr, str] | None:
    """The function that it calls, itself or in lanes, and the name of one that does not raise."""
    is_ours = isinstance(syntax.bound_to(call.func), syntax.Import)
    for part in call.args[:2] if is_ours else [call.func]:
        for function, name in _OF_FUNCTION:
            if syntax.bound_to(part) is function:
                return part, name
    return None


def _one_by_one(block: ir.Block) -> ir.Block:
    if not any(_model_of(node) == "numpy" for node in ir.nodes(block)):
        return block
    return ir.map_leaves(block, _as_call)


def _as_call(node: ast.AST) -> ast.AST:
    node = syntax.map_children(node, _as_call)
    if _model_of(node) != "numpy":
        return node
    if isinstance(node, ast.Call):
        if not (found := _quiet_form(node)):
            return node
        old, new = found[0], syntax.runtime(f"quiet.{found[1]}")
        return syntax.map_children(node, lambda child: new if child is old else child)
    assert isinstance(node, ast.BinOp | ast.AugAssign)
    function = syntax.runtime(f"quiet.{_OF_OPERATOR[type(node.op)]}")
    if isinstance(node, ast.BinOp):
        return syntax.call(function, node.left, node.right, type=syntax.type_of(node))
    calls = (part for part in ast.walk(node.target) if isinstance(part, ast.Call))
    if not all(is_arithmetic(syntax.bound_to(call.func)) for call in calls):
        return node  # Its index must be evaluated only once.
    before = syntax.loaded(syntax.clone(node.target))
    after = syntax.call(function, before, node.value, type=syntax.type_of(node))
    return ir.assign(node.target, after).node
