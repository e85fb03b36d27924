"""`Recorder`, the base of `Walker`, holds the state of a symbolic run and records its accesses."""

from __future__ import annotations

import ast
from abc import ABC
from collections.abc import Iterator
from contextlib import contextmanager

from ast_tools import limits
from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Access, Effects, Obstacle
from ast_tools.compiler.analysis.accesses.values import Value, Views, views_in
from ast_tools.compiler.analysis.accesses.views import Base, View
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.analysis.effects.updates import Update
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import TRUE, Condition
from ast_tools.compiler.analysis.ranges.integers import Level
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import Type


class Recorder(ABC):  # noqa: B024 (its subclasses have the abstract methods)
    def __init__(self, function: ir.Function) -> None:
        self.function, self.effects = function, Effects()  # `function` changes inside a helper
        self.stack: list[ir.Function] = []  # the helpers that are running
        self.variables: dict[str, Value] = {}
        self.levels: tuple[Level, ...] = ()
        self.reached, self.certain = TRUE, True  # see `Access.reached` and `Access.unconditional`
        self.tests: tuple[Condition, ...] = ()
        self.statement = ir.Statement()
        self.update: Update | None = None  # the reduction statement that is running
        self.allocations: list[Base] = []
        # A pool is one `Base` for all new arrays that a variable carries to a later iteration.
        self.pools: dict[str, Base] = {}
        self.names = function.names
        self.entry_types: dict[str, Type] = {}  # the kernel's variables, as they were on entry
        self.own_variables: set[str] | None = None  # variables whose value on entry is never read
        self.globals: dict[int, str] = {}  # names for the helpers' globals, by `id`
        self.flags: dict[ast.AST, Value] = {}  # symbols for booleans and integers read from arrays
        # Names of objects' integer fields: those taken to be constant, and those that are assigned.
        self.constant_fields: set[str] = set()
        self.assigned_fields: set[str] = set()

    @contextmanager
    def conditionally(self) -> Iterator[None]:
        certain, self.certain = self.certain, False
        yield
        self.certain = certain

    def add_obstacle(self, node: ast.AST, cause: str, remedy: str = Obstacle.remedy) -> None:
        self.effects.obstacles.append(Obstacle(node, cause, remedy))

    def touch(
        self, value: Value, node: ast.AST, writes: bool = False, appends: bool = False
    ) -> None:
        """Record a read or a write of all the memory that `value` may refer to."""
        found = views_in(value)
        own = (
            self.update
            and any(node is part for part in self.update.running_nodes)
            and len(found) == 1
        )
        for view in found:
            is_explicit = (
                isinstance(node, ast.Subscript)
                and not (self.stack or view.base.is_optional)
                and syntax.key(node.value) == view.base.name
            )
            index = syntax.indices(node) if isinstance(node, ast.Subscript) else []
            access = Access(
                view.base,
                view.coordinates(),
                writes or objects.is_iterator(view.base.type),
                self.levels,
                self.reached,
                self.certain and len(found) == 1 and view.is_exact,
                len(self.effects.accesses),
                node,
                self.statement,
                direct=is_explicit
                and view.axes == ()
                and len(index) == view.base.rank
                and all(map(integers.is_integer, index)),
                fold=self.update.fold if own and self.update else None,
                skipped=self.update.skipped_reads if own and self.update else (),
                appends=appends,
                is_explicit=is_explicit,
                field=view.field,
                tests=self.tests,
            )
            self.effects.accesses.append(access)
        if len(self.effects.accesses) > limits.MAX_ACCESSES:
            raise LimitExceeded

    def check_escape(self, holder: Type | None, value: Value, node: ast.AST) -> None:
        """Record an `Obstacle` if storing `value` in a list or an object would create an alias."""
        if holder and (holder.kind == "array" or objects.is_record(holder)):
            return
        if any(view.base.node or view.base.depth < len(self.levels) for view in views_in(value)):
            cause = "It stores a reference to an array or list, which the analysis cannot follow."
            self.add_obstacle(node, cause, "Store a `.copy()` of it.")

    def allocate(self, node: ast.expr) -> Views:
        depth, site = len(self.levels), len(self.allocations)
        base = Base(f"`{syntax.key(node)}`", None, type_of(node), depth, site)
        self.allocations.append(base)
        return Views((View.of(base),))
