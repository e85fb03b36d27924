"""This pass turns each conditional expression into a call of a select ("phi") function.

y = a if x < 0 else b    ->    y = np.where(x < 0, a, b)        # if_to_phi("np.where")
"""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable
from typing import Any

import libcst as cst

from ast_tools.errors import UnsupportedError
from ast_tools.passes import diagnostics, ssa_effects, trees, variables
from ast_tools.passes.base import PASS_ARGS_T, Metadata, Pass
from ast_tools.stack import SymbolTable


class if_to_phi(Pass):
    """Turn `t if c else f` into `phi(c, t, f)`, which evaluates both `t` and `f`.

    `phi` is the name to call, or a callable, which gets a free name from `phi_name_prefix`.
    """

    def __init__(self, phi: Callable[..., Any] | str, phi_name_prefix: str | None = None) -> None:
        if isinstance(phi, str):
            if not all(part.isidentifier() for part in phi.split(".")):
                raise ValueError(f"if_to_phi needs a name, such as 'np.where', not {phi!r}")
            if phi_name_prefix is not None:
                warnings.warn("phi_name_prefix is ignored when phi is a name", stacklevel=2)
        elif not callable(phi):
            raise TypeError(f"if_to_phi needs a callable or its name, not {phi!r}")
        self.phi, self.phi_name_prefix = phi, phi_name_prefix

    def rewrite(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        module, name = trees.to_module(tree), self.phi
        if not isinstance(name, str):
            taken = {*env, *variables.identifiers(ast.parse(module.code))[0]}
            name = variables.first_free(self.phi_name_prefix or "__phi", taken.__contains__)
            env.locals[name] = self.phi
        return trees.parse_like(tree, module.visit(_ToPhiCalls(name, module)).code), env, metadata


class _ToPhiCalls(trees.DecoratorSkippingTransformer):
    def __init__(self, name: str, module: cst.Module) -> None:
        self.phi, self.module = cst.parse_expression(name), module

    def leave_IfExp(self, original_node: cst.IfExp, updated_node: cst.IfExp) -> cst.BaseExpression:
        for arm in (original_node.body, original_node.orelse):
            if call := ssa_effects.find_effectful_call(arm):
                raise UnsupportedError(
                    "if_to_phi would make this call on every path",
                    diagnostics.span_in(self.module, call),
                    "The call has an effect, and `phi` is given the values of both branches.",
                    "Make the call before the test, or leave out if_to_phi.",
                )
        if ssa_effects.is_guard(original_node):
            return updated_node.body
        parts = updated_node.test, updated_node.body, updated_node.orelse
        return cst.Call(self.phi, [cst.Arg(part) for part in parts])
