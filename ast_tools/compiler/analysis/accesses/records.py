"""`Effects` lists each read and write of memory by some statements and their helpers."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from functools import cached_property

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.views import Base, Coordinate
from ast_tools.compiler.analysis.effects.objects import ByteRange
from ast_tools.compiler.analysis.effects.updates import Fold
from ast_tools.compiler.analysis.ranges.affine import Affine, Condition, Symbol, every
from ast_tools.compiler.analysis.ranges.integers import Level


@dataclass(frozen=True, eq=False)
class Access:
    base: Base
    index: tuple[Coordinate, ...]
    writes: bool
    levels: tuple[Level, ...]  # the loops around it, outermost first
    reached: Condition  # holds whenever it runs
    unconditional: bool  # it touches every element of `index` whenever `reached` holds
    order: int  # its number in the walk, which visits each statement in the order of evaluation
    node: ast.AST
    statement: ir.Statement  # the kernel's own statement, even if a helper makes the access
    direct: bool = False  # it is written `base[...]` in the kernel, with one integer for each axis
    fold: Fold | None = None  # it is part of `base[...] += value` or the like
    skipped: tuple[ast.AST, ...] = ()  # reads that the update skips for some running values
    appends: bool = False  # it only adds items to the end of a list
    is_explicit: bool = False  # it is written `base[...]` in the kernel, with any index
    field: ByteRange | None = None  # the part of each element that it touches, if not all
    tests: tuple[Condition, ...] = ()  # conditions on array contents that hold whenever it runs

    @property
    def certain(self) -> bool:
        """Whether it is unconditional, in loops whose iterations are known exactly."""
        return self.unconditional and all(level.is_exact for level in self.levels)

    @cached_property
    def domain(self) -> Condition:
        return every([*(level.domain for level in self.levels), self.reached])

    def shared_levels(self, other: Access) -> tuple[Level, ...]:
        pairs = zip(self.levels, other.levels, strict=False)
        return tuple(mine for mine, theirs in pairs if mine is theirs)

    def level(self, loop: ir.Statement) -> Level | None:
        return next((level for level in self.levels if level.loop is loop), None)


@dataclass(frozen=True)
class Fill:
    """A loop has filled a buffer from `index` up to the counter's final value, `stop`."""

    base: Base
    index: tuple[Coordinate, ...]  # the first element; the fill runs along the last axis
    stop: Affine


@dataclass(frozen=True)
class Obstacle:
    """A construct whose effects the analysis cannot determine."""

    node: ast.AST
    cause: str
    remedy: str = "Move it out of the loop, or into a helper that is marked with `@effects`."


@dataclass
class Effects:
    accesses: list[Access] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)
    waits: list[ast.AST] = field(default_factory=list)  # on a Signal or a Barrier
    signals: list[ast.AST] = field(default_factory=list)
    checks: list[ast.AST] = field(default_factory=list)  # each `raise` and `assert`
    levels: dict[ir.Statement, Level] = field(default_factory=dict)
    # Conditions under which an index differs from its formula, each with the text for its guard.
    assumptions: list[tuple[Condition, str]] = field(default_factory=list)
    looping_calls: set[ast.AST] = field(default_factory=set)  # calls of helpers that loop
    fills: list[Fill] = field(default_factory=list)
    lookups: dict[Symbol, Access] = field(default_factory=dict)  # the load behind each symbol

    @property
    def visible_writes(self) -> set[Base]:
        """The written memory that outlives the statements, the random state included."""
        # Memory that the statements allocate has a type and no node. The random state has neither.
        return {a.base for a in self.accesses if a.writes and (a.base.node or not a.base.type)}

    @property
    def count(self) -> int:
        return len(self.accesses) + len(self.obstacles) + len(self.waits) + len(self.signals)
