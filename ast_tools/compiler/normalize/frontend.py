"""What a pass may ask of the stage before it."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from ast_tools.compiler import ir
from ast_tools.compiler.ir.types import Type


class Frontend(Protocol):
    """Reads and types code for the passes, which cannot import the frontend."""

    def retyped(self, function: ir.Function, arguments: Sequence[Type]) -> ir.Function:
        """With every type inferred anew. A pass may thus build code without stating types."""

    def parsed(self, statements: list[ast.stmt]) -> ir.Block:
        """The IR, without types, of statements that stand in a nested function."""

    def untyped(self, function: Any) -> ir.Function | None:
        """The IR of a Python function as it is written, or None if its source cannot be read."""

    def stencil(self, value: object) -> tuple[ir.Function, Mapping[str, Any]] | None:
        """The kernel of a `@numba.stencil` object, without types, and the decorator's options."""
