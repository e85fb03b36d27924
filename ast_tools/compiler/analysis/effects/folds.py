"""This module defines the operators of reductions, with their neutral values and their code."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type


@dataclass(frozen=True)
class Fold:
    """The associative operator of a reduction or scan, on values of one type."""

    # "own" stands for any other operator, which the user must declare in `combine=`.
    operator: str  # one of + * & | ^ max min maximum minimum own
    type: Type
    later_wins: bool = False  # a max or min keeps the later of two equal floats, as 0.0 and -0.0
    resets: bool = False  # a NaN replaces the value so far, and the next value replaces the NaN
    function: object = None  # the function that an "own" update calls, if it is only a call
    flipped: bool = False  # that function, `maximum` or `minimum` takes the running value second
    rank: int = 0  # the `ndim` of the running value, if an "own" update combines whole arrays
    rounds: bool = False  # each update stores a float in an integer, so it is no reduction

    @property
    def is_exact(self) -> bool:
        """Whether every order of the operands gives the same bits."""
        return self.operator != "own" and self.type.kind in ("bool", "int", "uint")

    @property
    def regroups(self) -> bool:
        return self.operator in ("+", "*") and not self.is_exact

    @property
    def neutral(self) -> Any:
        kind = self.type.kind
        if self.operator == "+":
            return {"float": -0.0, "complex": complex(-0.0, -0.0)}.get(kind, 0)
        if self.operator in ("*", "|", "^"):
            return 1 if self.operator == "*" else 0
        low, high = (False, True) if kind == "bool" else (-math.inf, math.inf)
        if self.type.is_integer:
            low, high = np.iinfo(self.type.name).min, np.iinfo(self.type.name).max
        if self.operator == "&":
            return -1 if kind == "int" else high
        return low if self.operator.startswith("max") else high

    def combine(self, earlier: ast.expr, later: ast.expr) -> ast.expr:
        pair = (later, earlier) if self.resets or self.flipped else (earlier, later)
        if self.function is not None:
            name = getattr(self.function, "__name__", "")
            callee = syntax.global_name(self.function, name if name.isidentifier() else "combine")
            return syntax.call(callee, *pair, type=self.type)
        template = (
            f"a {self.operator} b" if len(self.operator) == 1 else f"{self.function_name}(a, b)"
        )
        if self.operator in ("max", "min") and self.later_wins != self.resets:
            template = f"b if b {'>=' if self.operator == 'max' else '<='} a else a"
        return syntax.copy_with(syntax.expression(template, a=pair[0], b=pair[1]), type=self.type)

    def replacement_test(self, later: ast.expr, earlier: ast.expr) -> ast.expr:
        """Build the test by which a max or min replaces the earlier value with the later."""
        sign = (">" if self.operator == "max" else "<") + ("=" if self.later_wins else "")
        return syntax.expression(f"b {sign} a", a=earlier, b=later)

    @property
    def function_name(self) -> str:
        """The name of the operator as a function, such as "operator.add"."""
        names = {"+": "add", "*": "mul", "&": "and_", "|": "or_", "^": "xor"}
        if self.operator in names:
            return f"operator.{names[self.operator]}"
        return self.operator if len(self.operator) == 3 else f"np.{self.operator}"
