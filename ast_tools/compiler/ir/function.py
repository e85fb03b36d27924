"""`Function` is the unit that every pass and step takes and returns."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from ast_tools.compiler.ir.blocks import loops, path_to, replace_statements
from ast_tools.compiler.ir.decisions import Decision, Place
from ast_tools.compiler.ir.statements import Block, Definition, Loop, Statement
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.options import Options
from ast_tools.errors import Span


class Helpers(Protocol):
    """Reads the functions that a kernel calls. The frontend implements this for `ir.Call`."""

    def read_typed(self, target: object, arguments: Sequence[Type | None]) -> Function | None:
        """Return a callee's normalized IR, or None if its source cannot be read.

        A None among the arguments stands for that parameter's default.
        """

    def read_untyped(self, function: Any, scope: Mapping[str, Any] = ...) -> Function | None:
        """Return a Python function's IR as written, or None. `scope` overrides its globals."""

    def is_optimized(self, target: object) -> bool:
        """Whether a call of the target runs code that has its own schedule for one thread."""

    def parse_nested(self, definition: ast.FunctionDef) -> Block:
        """Return the untyped body of a nested function, without its docstring."""

    def resolve_overload(
        self, target: object, positional: Sequence[Type], named: Mapping[str, Type]
    ) -> object:
        """Return the implementation that an `@overload` picks for these types, or else `target`."""

    def unwrap_stencil(self, value: object) -> tuple[Any, dict[str, Any], dict[str, Any]] | None:
        """Return a `@numba.stencil` object's kernel, the globals that it froze, and its options."""


@dataclass(frozen=True, eq=False)
class Function:
    node: ast.FunctionDef  # only its name and parameters are current
    span: Span
    body: Block
    options: Options
    names: frozenset[str]  # every name in the user's source, and the keys of `members`
    types: Mapping[str, frozenset[Type]] | None = None  # by variable; None until it is typed
    helpers: Helpers | None = None
    private: frozenset[str] = frozenset()  # arrays that rewrites allocated, which overlap nothing
    declared: frozenset[str] = frozenset()  # the variables that `locals=` gives a type
    converted: frozenset[str] = frozenset()  # the declared variables whose casts are explicit
    is_inlinable: bool = False  # it is a helper whose statements would mean the same in the kernel
    is_looser: bool = False  # it is a helper that would only lose some `fastmath` in the kernel
    warns: bool = True  # whether a failed guard warns; False in a helper, as it may run often
    # The scheduler only checks its candidates. The caller lowers the result, and handles a refusal.
    defers_lowering: bool = False
    # Maps each top-level nest in which helpers were inlined to the nest with its calls.
    original_nests: Mapping[Statement, Statement] = field(default_factory=dict)
    members: Mapping[str, str] = field(default_factory=dict)  # the `a.x` behind a variable `a_x`
    definitions: tuple[Definition, ...] = ()
    decisions: tuple[Decision, ...] = ()
    schedule: tuple[str, ...] = ()  # the steps that the scheduler chose, as decorator text

    @property
    def parameters(self) -> list[str]:
        spec = self.node.args
        every = [*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg]
        return [parameter.arg for parameter in every if parameter]

    @property
    def first_statement(self) -> int:
        """The position in `body` of the first statement after the docstring."""
        node = getattr(self.body[0], "node", None) if self.body else None
        return int(isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))

    @property
    def place(self) -> Place:
        return Place("function", self.span.line)

    def requests_threads(self, block: Iterable[Statement]) -> bool:
        """Whether the block has a `prange` loop, and this function's options honour `prange`."""
        has_prange = any(isinstance(loop, Loop) and loop.prange for loop in loops(block))
        return has_prange and self.options.honours_prange

    def record(self, *decisions: Decision) -> Function:
        """Return the function with these decisions added, leaving out any that it has already."""
        return replace(self, decisions=tuple(dict.fromkeys((*self.decisions, *decisions))))

    def replace_statements(self, old: Sequence[Statement], new: Iterable[Statement]) -> Function:
        """Put `new` in place of the adjacent statements `old`."""
        return replace(self, body=replace_statements(self.body, old, tuple(new)))

    def ancestors(self, statement: Statement) -> list[Statement]:
        """Return the statements that enclose `statement`, outermost first."""
        return [parent for parent, _ in path_to(self.body, statement)[1:] if parent]


# Infers every type of a function again, so that a pass may build code without stating types.
Retype = Callable[[Function], Function]


class Step(Protocol):
    """A step is a frozen dataclass of its options, whose `str` is its decorator."""

    def apply(self, function: Function) -> Function: ...
