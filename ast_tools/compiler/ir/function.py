"""A function in the IR, and the rewrites that apply to one."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from ast_tools.compiler.ir.blocks import replaced, route
from ast_tools.compiler.ir.decisions import Decision, Place
from ast_tools.compiler.ir.statements import Block, Definition, Statement
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.options import Options
from ast_tools.errors import Span


class Helpers(Protocol):
    def __call__(self, callee: object, arguments: Sequence[Type | None]) -> Function | None:
        """The typed IR of a called function, or None if its source cannot be read.

        A None among the arguments stands for that parameter's default.
        """

    def resolved(
        self, callee: object, positional: Sequence[Type], named: Mapping[str, Type]
    ) -> object:
        """The function whose body such a call runs: an `@overload`'s, or else the callee's own."""


@dataclass(frozen=True, eq=False)
class Function:
    node: ast.FunctionDef  # for its name and parameters
    span: Span
    body: Block
    options: Options
    names: frozenset[str]  # every name in the user's source
    types: Mapping[str, frozenset[Type]] | None = None  # of each variable; None before any call
    helpers: Helpers | None = None
    private: frozenset[str] = frozenset()  # arrays that rewrites made, which overlap nothing
    declared: frozenset[str] = frozenset()  # the variables of `locals=`
    converted: frozenset[str] = frozenset()  # those whose casts are spelt out
    is_inlinable: bool = False  # of a helper: its statements would mean the same in the kernel
    warns: bool = True  # of a failed guard; a helper does not, as it may be called often
    # For each nest that has helpers in line, the nest with its calls.
    spellings: Mapping[Statement, Statement] = field(default_factory=dict)
    members: Mapping[str, str] = field(default_factory=dict)  # variables that stand for `a.x`
    definitions: tuple[Definition, ...] = ()
    decisions: tuple[Decision, ...] = ()
    schedule: tuple[str, ...] = field(default=())

    @property
    def parameters(self) -> list[str]:
        spec = self.node.args
        every = [*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg]
        return [parameter.arg for parameter in every if parameter]

    @property
    def first_statement(self) -> int:
        """Where the body goes on after its docstring, if it has one."""
        node = getattr(self.body[0], "node", None) if self.body else None
        return int(isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))

    @property
    def place(self) -> Place:
        return Place("function", self.span.line)

    def record(self, *decisions: Decision) -> Function:
        """Return the function with these decisions added, leaving out any that it has already."""
        return replace(self, decisions=tuple(dict.fromkeys((*self.decisions, *decisions))))

    def replacing(self, old: Sequence[Statement], new: Iterable[Statement]) -> Function:
        """Put `new` in place of the adjacent statements `old`."""
        return replace(self, body=replaced(self.body, old, tuple(new)))

    def ancestors(self, statement: Statement) -> list[Statement]:
        """The statements around this one, outermost first."""
        return [parent for parent, _ in route(self.body, statement)[1:] if parent]


class Step(Protocol):
    """A rewrite: a frozen dataclass of its options, whose `str` is its decorator."""

    def apply(self, function: Function) -> Function: ...
