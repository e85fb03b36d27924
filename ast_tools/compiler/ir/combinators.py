"""A mapped loop has a combinator for each variable, array or list that it writes.

This module declares what any layer may ask of one. `analysis.combinators.kinds` has the classes.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type


class Overhead(IntEnum):
    """What a combinator adds to the loop's own work, from least to most."""

    LOW = 0
    PARTIAL_ARRAYS = 1  # Parts fill arrays of their own, which are then merged.
    ORDERING = 2  # The parts' results must be put back in the order of the iterations.


@dataclass(frozen=True, eq=False)
class Combinator:
    """How the parts of a map share one variable, and how their results are joined."""

    node: ast.expr  # a use of the variable

    EXPLANATION: ClassVar[str]
    OVERHEAD: ClassVar[Overhead]

    @property
    def name(self) -> str:
        return syntax.key(self.node)

    @property
    def type(self) -> Type:
        type_ = syntax.type_of(self.node)
        assert type_ is not None, "only a typed function is mapped"
        return type_

    @property
    def explanation(self) -> str:
        """The sentence that `explain()` shows."""
        return self.EXPLANATION

    @property
    def is_ordered(self) -> bool:
        """Whether tiles must cover the iterations in their original order."""
        return True

    @property
    def regroups(self) -> bool:
        """Whether joining the parts reassociates floating-point arithmetic."""
        return False

    @property
    def last_values(self) -> tuple[str, ...]:
        """The variables whose value after the loop is taken from one part, and is not merged."""
        return ()
