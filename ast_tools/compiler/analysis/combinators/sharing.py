"""The ways in which tiles can share a variable that their loop writes."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any, Literal

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators.scalars import Selection
from ast_tools.compiler.analysis.combinators.scans import ScanVariable
from ast_tools.compiler.analysis.combinators.windows import Window
from ast_tools.compiler.analysis.dependences.claims import Inspection
from ast_tools.compiler.analysis.effects.updates import Fold
from ast_tools.compiler.ir import syntax

Kind = Literal[
    "last", "carry", "fold", "select", "counter", "scan",  # of variables
    "disjoint", "append", "elements", "argmax", "window", "scatter", "scratch",  # of contents
    "compact",
]  # fmt: skip


@dataclass(frozen=True)
class Shared:
    """A variable that the loop writes, and how its tiles share it."""

    kind: Kind
    node: ast.expr
    fold: Fold | None = None
    neutral: Any = None
    selection: Selection | None = None
    window: Window | None = None
    accesses: tuple[Access, ...] = ()

    @property
    def name(self) -> str:
        return syntax.key(self.node)

    @property
    def is_ordered(self) -> bool:
        """Must tiles cover the iterations in their original order?"""
        if self.fold and not self.selection and self.kind not in ("counter", "scan"):
            return not (self.fold.is_exact or self.fold.regroups)
        return self.kind not in ("disjoint", "scratch")


@dataclass
class Plan:
    shared: list[Shared] = field(default_factory=list)
    guards: list[ir.Guard] = field(default_factory=list)
    inspections: list[Inspection] = field(default_factory=list)  # to check at each call
    scans: list[ScanVariable] = field(default_factory=list)
    trusted: list[str] = field(default_factory=list)  # what only the author's word supports
    is_pinned: bool = False  # each thread must get the iterations that Numba would give it

    @property
    def is_ordered(self) -> bool:
        return any(item.is_ordered for item in self.shared)

    @property
    def has_windows(self) -> bool:
        """Then each part must be whole rows of tiles, so that its seam is one straight edge."""
        return any(item.kind == "window" for item in self.shared)

    @property
    def regroups(self) -> bool:
        return any(item.fold and item.fold.regroups for item in self.shared)

    @property
    def regrouped(self) -> set[str]:
        return {s.name for s in self.shared if s.kind == "fold" and s.fold and s.fold.regroups}

    @property
    def combinators(self) -> dict[str, object]:
        return {item.name: item for item in self.shared}
