"""This module recognises costly calls with a vector form: `exp` and the like, and random draws."""

from __future__ import annotations

import ast
import operator
from collections.abc import Hashable

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.options import Options
from ast_tools.runtime.elementary.names import NAMES, count_roots


def vector_math_name(node: ast.AST) -> str | None:
    """Return the name of the vector math function that this float operation needs, if any."""
    if isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, ast.Pow):
        function: object = operator.pow
        operands = [node.right if isinstance(node, ast.BinOp) else node.value]
    elif isinstance(node, ast.Call) and node.args:
        function, operands = syntax.bound_to(node.func), node.args
    else:
        return None
    result, last = syntax.type_of(node), syntax.type_of(operands[-1])
    if not (isinstance(function, Hashable) and result and result.kind == "float"):
        return None
    if is_random_draw(node):  # A normal draw takes a logarithm.
        return "log" if getattr(function, "__name__", "").endswith("normal") else None
    name = NAMES.get(function)
    multiplied_out = not isinstance(function, np.ufunc) and not (last and last.kind == "float")
    return None if name == "pow" and multiplied_out else name


def is_vector_math(function: object) -> bool:
    """Return whether `math="vector"` has a form of this function."""
    return callable(function) and isinstance(function, Hashable) and function in NAMES


def is_power(node: ast.AST) -> bool:
    """Whether this is the operator `**`, or names a function that raises to a power."""
    function = syntax.bound_to(node)
    return (
        isinstance(node, ast.Pow)
        or isinstance(function, Hashable)
        and callable(function)
        and NAMES.get(function) == "pow"
    )


def is_root(node: ast.AST, options: Options) -> bool:
    """Whether this is a power, such as `x ** 1.5`, that `fastmath` computes from square roots."""
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Pow):
        return False
    is_fast = options.fastmath is True and options.math == "vector"
    return is_fast and count_roots(syntax.value_of(node.right)) is not None


def is_random_draw(node: ast.AST) -> bool:
    """Return whether this calls a function of `ast_tools.random`."""
    function = syntax.bound_to(node.func) if isinstance(node, ast.Call) else None
    return getattr(function, "__module__", None) == "ast_tools.random"


def has_vector_form(node: ast.AST, options: Options) -> bool:
    """Return whether this is a costly call that has a vector form under these options."""
    return is_random_draw(node) or options.math == "vector" and vector_math_name(node) is not None


def has_vector_calls(loop: ir.For, options: Options) -> bool:
    """Return whether the loop, at any depth, has a costly call with a vector form."""
    return any(has_vector_form(node, options) for node in ir.nodes(loop.body))
