"""`Oracle` is the interface through which the frontend asks Numba for types and declarations."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any, Protocol

from ast_tools.compiler.frontend.source.capture import Captured
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.normalize.passes import Declarations


class Undeclarable(Exception):
    """A callee's source does not describe what its compiled code does.

    No cast can express its signature's conversions, or a global array changed after it compiled.
    """


class Inferred(dict[str, Sequence[Type]]):
    """Each variable's types. `fused` names the probes (`probes.py`) of arrays that Numba fuses."""

    def __init__(self, types: Mapping[str, Sequence[Type]], fused: frozenset[str]) -> None:
        super().__init__(types)
        self.fused = fused


class Oracle(Protocol):
    """Answers the questions that only Numba can. The backend implements it."""

    def infer(
        self,
        tree: ast.FunctionDef,
        captured: Captured,
        arguments: Sequence[Type],
        declared: Mapping[str, Type] | None = None,
    ) -> Inferred:
        """Type `tree` in the scope of `captured`, with one type for each parameter.

        Return the distinct types that each local variable takes. A variable that is assigned only
        in a branch that Numba prunes is absent.
        """

    def declarations(self, callee: object, arguments: Sequence[Type]) -> Declarations:
        """Return the declarations of a callee for these types, or the kernel's for None."""

    def runs_source(self, function: object) -> bool:
        """Whether compiled code runs this Python function's own body, and not an overload."""

    def is_optimized(self, callee: object) -> bool:
        """Whether a call runs code that the scheduler has seen, as with our `njit` functions."""

    def implementation(
        self, function: object, positional: Sequence[Type], named: Mapping[str, Type]
    ) -> FunctionType | None:
        """Return the implementation that an `@overload` picks, if that is certain."""

    def stencil(self, value: object) -> tuple[FunctionType, dict[str, Any], dict[str, Any]] | None:
        """Return a `@numba.stencil` object's kernel, the globals that it froze, and its options."""

    def type_of(self, value: object) -> Type:
        """Return the type that a global, a default or an argument has in compiled code."""
