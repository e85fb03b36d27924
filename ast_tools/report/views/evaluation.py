"""`Values` evaluates the symbols of a nest's analysis for the arguments of one call."""

from __future__ import annotations

import ast
import builtins
import functools
import importlib
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges.affine import Affine, Condition, Symbol
from ast_tools.compiler.ir import syntax

_FUNCTIONS: dict[str, Any] = {
    "min": np.minimum,
    "max": np.maximum,
    "//": operator.floordiv,
    "%": operator.mod,
}


class Unknown(Exception):
    """A value that cannot be had without running the kernel. Its argument is the value's text."""


class Values:
    """Evaluates expressions just before a statement, by running the assignments that they need.

    Only straight-line assignments are run. Enclosing loops are taken at their first iteration.
    """

    def __init__(
        self, function: ir.Function, statement: ir.Statement, arguments: Mapping[str, Any]
    ) -> None:
        self._arguments = arguments
        self._before: list[ir.Statement] = []
        self._known: dict[tuple[str, int], Any] = {}
        path = ir.path_to(function.body, statement)
        for (_, block), (owner, _) in zip(path, [*path[1:], (statement, ())], strict=True):
            assert owner is not None
            self._before += block[: block.index(owner)]
            if isinstance(owner, ir.Loop) and owner is not statement:
                self._before.append(ir.assign(owner.variable, owner.start))

    def of(self, node: ast.expr) -> Any:
        assignment = ast.Assign([ast.Name("__value__", ast.Store())], node)
        return self._run(assignment, len(self._before))["__value__"]

    def resolve(self, symbol: Symbol) -> Symbol | Affine:
        """Replace a parameter by its value, for `substitute`, so that `i * n` becomes affine."""
        if symbol.factors:
            factors = [factor.substitute(self.resolve) for factor in symbol.factors]
            varying = [factor for factor in factors if factor.value is None] or [Affine.of(1)]
            scale = math.prod(factor.constant for factor in factors if factor.value is not None)
            return varying[0] * scale if len(varying) == 1 else symbol
        if symbol.varies or symbol.node is None:
            return symbol
        return Affine.of(int(self.of(symbol.node)))

    def _variable(self, name: str, at: int) -> Any:
        """Return the variable's value after the first `at` statements."""
        for earlier in reversed(range(at)):
            statement = self._before[earlier]
            if name not in flow.assigned([statement]):
                continue
            node = statement.node if isinstance(statement, ir.Simple) else None
            if not isinstance(node, ast.Assign | ast.AugAssign):
                raise Unknown(name)
            if (name, earlier) not in self._known:
                self._known[name, earlier] = self._run(node, earlier)[name]
            return self._known[name, earlier]
        if name not in self._arguments:
            raise Unknown(name)
        return self._arguments[name]

    def _run(self, node: ast.Assign | ast.AugAssign, at: int) -> dict[str, Any]:
        scope: dict[str, Any] = {}
        inner = set(syntax.assigned_names(node.value)) | {
            target.id
            for part in ast.walk(node)
            if isinstance(part, ast.comprehension)
            for target in ast.walk(part.target)
            if isinstance(target, ast.Name)
        }
        for part in ast.walk(node.value if isinstance(node, ast.Assign) else node):
            if isinstance(part, ast.Name) and part.id not in inner:
                scope[part.id] = self._look_up(part, at)
        try:
            exec(ast.unparse(ast.fix_missing_locations(syntax.copy_with(node, lineno=0))), scope)
        except Exception as error:
            raise Unknown(syntax.key(node.value)) from error
        return scope

    def _look_up(self, node: ast.Name, at: int) -> Any:
        if syntax.is_local(node):
            return self._variable(node.id, at)
        value = syntax.bound_to(node)
        if isinstance(value, syntax.Import):
            module = importlib.import_module(value.module)
            return getattr(module, value.name) if value.name else module
        return getattr(builtins, node.id, None) if value is syntax.UNBOUND else value


def evaluate_affine(value: Affine, known: Mapping[Symbol, Any]) -> Any:
    """Evaluate an affine form, given a number or an array of numbers for each symbol."""
    total = value.constant
    for atom, factor in value.terms:
        if not isinstance(atom, Symbol):
            parts = [evaluate_affine(argument, known) for argument in atom.arguments]
            total = total + factor * functools.reduce(_FUNCTIONS[atom.function], parts)
        elif atom in known:
            total = total + factor * known[atom]
        else:
            raise Unknown(syntax.key(atom.node) if atom.node else "")
    return total


def evaluate_condition(condition: Condition, known: Mapping[Symbol, Any]) -> Any:
    if condition.kind in (">=", "=="):
        value = evaluate_affine(condition.value, known)
        return value >= 0 if condition.kind == ">=" else value == 0
    parts = [evaluate_condition(part, known) for part in condition.parts]
    if condition.kind == "and":
        return functools.reduce(np.logical_and, parts, True)
    return functools.reduce(np.logical_or, parts, False)
