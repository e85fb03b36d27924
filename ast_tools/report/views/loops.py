"""`Kernel.loops()` describes a kernel's loops as data, from which to write a schedule."""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ast_tools.backend.specialisation import Specialisation
from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.schedule.cost import sizes
from ast_tools.compiler.schedule.cost.inner_loop import is_independent
from ast_tools.compiler.schedule.nests import outermost_loops
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule
from ast_tools.report.views.copies import Args, Copies, Kwargs
from ast_tools.report.views.evaluation import Unknown, Values


@dataclass(frozen=True)
class Walk:
    """How one access moves as a loop advances."""

    text: str
    array: str
    writes: bool
    stride: int | None  # in elements of memory, or None if it is no constant


@dataclass(frozen=True)
class Loop:
    name: str  # as decorators take it
    line: int
    parent: str | None
    depth: int
    bounds: tuple[str, ...]  # the start, stop and step, or what it iterates over, as source
    trips: int | None  # the most iterations with these arguments, or None if that depends on data
    accesses: tuple[Walk, ...]  # including the accesses in inner loops
    carries: Mapping[str, str | None]  # each loop-carried variable, and its reduction operator
    independent: bool  # its iterations can run in any order, with the same bits


def describe_loops(chosen: Specialisation, args: Args, kwargs: Kwargs) -> tuple[Loop, ...]:
    return loops_of(chosen.build_ir(), bind_copies(chosen, args, kwargs))


def bind_copies(chosen: Specialisation, args: Args, kwargs: Kwargs) -> dict[str, Any]:
    """Bind copies of the arguments by name, since evaluating a loop bound may write to them."""
    copies = Copies(args, kwargs)
    signature = inspect.signature(chosen.captured.function, follow_wrapped=False)
    call = signature.bind(*copies.args, **copies.kwargs)
    call.apply_defaults()
    return dict(call.arguments)


def loops_of(function: ir.Function, arguments: Mapping[str, Any]) -> tuple[Loop, ...]:
    """Describe the function's loops, in source order."""
    nests = (_NestReport(function, root, arguments) for root in outermost_loops(function.body))
    return tuple(nest.describe(loop) for nest in nests for loop in ir.loops([nest.root]))


class _NestReport:
    def __init__(self, function: ir.Function, root: ir.For, arguments: Mapping[str, Any]) -> None:
        self.function, self.root, self.name = function, root, PartialSchedule(function).name
        self.values, self.effects = Values(function, root, arguments), effects_of(function, [root])
        self.counts = {
            level.loop: count for level, count in sizes.trip_bounds(self.effects).items()
        }

    def describe(self, loop: ir.For) -> Loop:
        around = [x for x in self.function.ancestors(loop) if isinstance(x, ir.For)]
        carried = sorted(flow.loop_carried(loop))
        folds = {x: scalars.match_reduction(self.function, loop.body, x) for x in carried}
        walks = (self.describe_access(x, loop) for x in self.effects.accesses if x.level(loop))
        independent = False
        with contextlib.suppress(LimitExceeded):
            independent = isinstance(loop, ir.Loop) and is_independent(self.function, loop)
        return Loop(
            self.name(loop),
            loop.line,
            self.name(around[-1]) if around else None,
            len(around),
            tuple(map(syntax.key, loop.bounds if isinstance(loop, ir.Loop) else loop.leaves[1:])),
            self.trips(loop),
            tuple(dict.fromkeys(walks)),
            {name: fold.operator if fold else None for name, fold in folds.items()},
            independent,
        )

    def trips(self, loop: ir.For) -> int | None:
        count = self.counts.get(loop)
        with contextlib.suppress(Unknown):
            value = None if count is None else count.substitute(self.values.resolve).value
            return None if value is None else max(value, 0)
        return None

    def describe_access(self, access: Access, loop: ir.For) -> Walk:
        node = access.node.target if isinstance(access.node, ast.AugAssign) else access.node
        return Walk(syntax.key(node), access.base.label, access.writes, self.stride(access, loop))

    def stride(self, access: Access, loop: ir.For) -> int | None:
        level = access.level(loop)
        assert level is not None
        changing = flow.assigned([loop]) & syntax.names_read(access.node)
        if changing and any(place.value.is_opaque for place in access.index):
            return None
        with contextlib.suppress(Unknown, AttributeError):  # The base may not be an array.
            index = (place.value.substitute(self.values.resolve) for place in access.index)
            slopes = [value.slope(level.symbol) for value in index]
            if not any(slopes) or access.base.node is None:
                return 0 if {*slopes} <= {0} else None
            array = self.values.of(access.base.node)
            steps = [a * b for a, b in zip(slopes, array.strides, strict=False) if a is not None]
            return None if None in slopes else sum(steps) // array.itemsize
        return None
