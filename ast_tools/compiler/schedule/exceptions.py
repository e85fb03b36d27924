"""This module keeps an automatic schedule from changing what happens when a loop raises.

A schedule runs iterations out of order. Under `njit`, an exception must leave what Numba leaves:
the same exception, and the same elements written. Under `optimize` it is enough that no iteration
past the one that raises reads or writes out of bounds.

A loop that may raise therefore keeps its order, unless a check before it shows that the order
cannot matter in this call. Where the check fails, the loop runs as it was written.
"""

from __future__ import annotations

import ast
from contextlib import suppress
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import nonzero
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.dependences import origins
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.dependences.stages import StageError
from ast_tools.compiler.analysis.failures import Failure, find_failures
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Condition, some
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.edits import guarding
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL, Type
from ast_tools.compiler.lowering.outline import outline_block
from ast_tools.compiler.schedule.dry_run import CannotPredict, build_dry_run
from ast_tools.errors import UnsupportedError


@dataclass(frozen=True, eq=False)
class Precheck:
    """A step that puts a loop behind the guards under which its order does not matter."""

    loop: ir.For
    guards: tuple[ir.Guard, ...] = ()
    dry_run: ir.Block = ()  # the body of a function that returns True if the loop would fail

    def __str__(self) -> str:
        return f"a check that loop `{self.loop.name}` does not raise"

    def apply(self, function: ir.Function) -> ir.Function:
        if not self.guards and not self.dry_run:
            return function
        # The loops of helpers that were inlined on one line may be alike in line and in name.
        alike = [x for x in _derived_loops(function, self.loop) if x.labels == self.loop.labels]
        if len(alike) != 1 and self.loop not in alike:
            cause = "Another loop on its line has the same name."
            raise UnsupportedError(f"cannot place {self}", self.loop.span, cause, "Rename one.")
        loop = self.loop if self.loop in alike else alike[0]
        guards = [replace(guard, fails=syntax.clone(guard.fails)) for guard in self.guards]
        if self.dry_run:
            function, name, free = outline_block(
                function, "fails", [], ir.clone(self.dry_run), loop
            )
            known = ir.variable_types([loop])
            call = syntax.call(name, *(syntax.name(x, known.get(x)) for x in free), type=BOOL)
            guards.append(
                ir.Guard(call, "a dry run finds a failure", silent=True, reads_arrays=True)
            )
        return guarding.add_guards(function, [loop], guards)


class ExceptionOrder:
    """The loops of one nest that may raise, and the checks that allow them to be reordered."""

    def __init__(self, function: ir.Function, root: ir.For) -> None:
        self.function, self.is_exact = function, function.options.exact_exceptions
        self.all = find_failures(function, [root])
        exempt = set(ir.walk(loop for loop in ir.loops([root]) if self._is_unordered(loop)))
        self.failures = [
            failure
            for failure in self.all
            if failure.statement not in exempt and self._zero_tests(failure, None) is None
            if self.is_exact or failure.is_check or failure.divisor is not None
        ]
        raising = filter(self._failures_in, ir.loops([root]))
        self.signatures = {loop: _signature(function, loop) for loop in raising}
        self._checks: dict[ir.For, Precheck | None] = {}

    def objection(self, scheduled: ir.Function) -> str:
        """Return why the nest may not have this schedule, or "" if it may."""
        for loop in self._reordered_loops(scheduled):
            if self.check_for(loop) is None:
                first, *_ = inside = self._failures_in(loop)
                divides = all(failure.divisor is not None for failure in inside)
                remedy = "Checking before the loop, in a loop of its own, would allow it."
                if divides:
                    remedy = (
                        '`error_model="numpy"`, where dividing by zero does not raise, allows it.'
                    )
                line = first.statement.line or loop.line
                return f"Line {line} may raise, so loop `{loop.name}` keeps its order. {remedy}"
        return ""

    def checks(self, scheduled: ir.Function) -> tuple[Precheck, ...]:
        """Return the checks that must precede a schedule to which there is no objection."""
        found = (self.check_for(loop) for loop in self._reordered_loops(scheduled))
        return tuple(check for check in found if check and (check.guards or check.dry_run))

    def _is_unordered(self, loop: ir.For) -> bool:
        """Whether the loop is a `prange` in which no `raise` races with a different exception."""
        if not self.function.options.honours_prange or not getattr(loop, "prange", False):
            return False
        statements = set(ir.walk([loop]))
        inside = [failure for failure in self.all if failure.statement in statements]
        kinds = {x.kind for x in inside if x.is_check or x.divisor is not None}
        # A `raise` that flattening wrote stands for a division.
        return (
            not any(x.is_check and syntax.span_of(x.node) for x in inside)
            or len(kinds) == 1
            and None not in kinds
        )

    def _reordered_loops(self, scheduled: ir.Function) -> list[ir.For]:
        """Return the outermost loops that may raise and whose iterations no longer run in order."""
        moved = [x for x, before in self.signatures.items() if _signature(scheduled, x) != before]
        inner = {loop for outer in moved for loop in ir.loops(outer.body)}
        return [loop for loop in moved if loop not in inner]

    def _failures_in(self, loop: ir.For) -> list[Failure]:
        statements = set(ir.walk([loop])) - {loop}  # A loop's own header fails before it starts.
        return [failure for failure in self.failures if failure.statement in statements]

    def _zero_tests(self, failure: Failure, loop: ir.For | None) -> list[ast.expr] | None:
        """Return tests to run before `loop`, one of which holds if this division could fail."""
        if failure.divisor is None:
            return None
        if failure.helper is None:
            return nonzero.zero_tests(self.function, failure.statement, failure.divisor, loop)
        (statement, *_) = (
            s for s in reversed([*ir.walk(failure.helper.body)]) if failure.node in ir.nodes([s])
        )
        return nonzero.zero_tests(failure.helper, statement, failure.divisor, None)

    def check_for(self, loop: ir.For) -> Precheck | None:
        if loop not in self._checks:
            self._checks[loop] = None
            with suppress(CannotPredict, LimitExceeded):
                self._checks[loop] = self._build_check(loop)
        return self._checks[loop]

    def _build_check(self, loop: ir.For) -> Precheck:
        guards, left = [], []
        for failure in self._failures_in(loop):
            tests = self._zero_tests(failure, loop)
            if tests is None:
                left.append(failure)
            guards += [ir.Guard(test, "a divisor may be zero", silent=True) for test in tests or ()]
        if not left:
            return Precheck(loop, tuple(guards))
        nest = Nest(self.function, [loop])
        # The other arithmetic cannot fail, at least once the guards have passed.
        settled = {failure.node for failure in self.all} - {failure.node for failure in left}
        settled = {node for node in settled if getattr(node, "op", None)}
        possible = [failure for failure in self.all if failure.node not in settled]
        if not self.is_exact or self._leaves_no_trace(nest, left):
            with suppress(CannotPredict):
                bounds, unknown = _bounds_guards(nest)
                body, apart = build_dry_run(nest, loop, unknown, possible) if unknown else ((), [])
                return Precheck(loop, (*guards, *bounds, *apart), body)
        body, apart = build_dry_run(nest, loop, [failure.node for failure in left], possible)
        return Precheck(loop, (*guards, *apart), body)

    def _leaves_no_trace(self, nest: Nest, possible: list[Failure]) -> bool:
        """Whether all failures raise one exception, and all the loop's writes are then lost."""
        kinds = {failure.kind for failure in possible}
        if len(kinds) > 1 or None in kinds or nest.effects.obstacles:
            return False
        types = self.function.types or {}
        given = (type_ for name in self.function.parameters for type_ in types.get(name, ()))
        if not all(map(_cannot_keep_arrays, given)):
            return False
        written = {access.base for access in nest.effects.accesses if access.writes}
        return all(
            origins.is_allocated_here(self.function, base.node) if base.node else base.type
            for base in written
        )


def guards_for_any_order(function: ir.Function, block: ir.Block) -> tuple[ir.Guard, ...]:
    """Return the guards under which adjacent nests may be interleaved. Refuse if one may raise."""
    whole = replace(ir.range_loop("_", 0, 1, block), line=block[0].line)
    order = ExceptionOrder(function.replace_statements(block, [whole]), whole)
    check = order.check_for(whole) if order.failures else Precheck(whole)
    if check is None or check.dry_run:
        first = order.failures[0]
        holders = (s for s in block if first.statement in ir.walk([s]))
        error = StageError(
            "", None, f"Line {first.statement.line} may raise, so the loops keep their order."
        )
        error.line = next(holders).line
        raise error
    return check.guards


def _cannot_keep_arrays(type_: Type) -> bool:
    if type_.kind == "tuple":
        return all(map(_cannot_keep_arrays, type_.items))
    return type_.is_immutable or type_.kind == "array"


def _bounds_guards(nest: Nest) -> tuple[list[ir.Guard], list[ast.AST]]:
    """Return a guard that keeps every iteration in bounds, and the subscripts it cannot cover."""
    if nest.function.options.boundscheck:
        return [], []
    outside: dict[Condition, None] = {}
    unknown: list[ast.AST] = []
    for access in filter(_is_unchecked, nest.effects.accesses):
        fails = TRUE
        if access.base.node and not any(place.value.is_opaque for place in access.index):
            fails = nest.out_of_bounds(access, access.domain)
        if fails == TRUE:
            unknown.append(access.node)
        elif fails != FALSE:
            outside[fails] = None
    reason = "an index could be out of bounds, unless an exception came first"
    return [ir.Guard(some(outside).node(), reason, silent=True)] if outside else [], unknown


def _is_unchecked(access: Access) -> bool:
    """Whether the access is to an array element. Slices are clamped, and lists check indices."""
    if not isinstance(access.node, ast.Subscript):
        return False
    if not access.base.node and not any(place.value.is_opaque for place in access.index):
        return False  # The loop allocates the array itself, and data does not choose the element.
    owner = syntax.type_of(access.node.value)
    return bool(owner and owner.kind == "array") and any(x.within == TRUE for x in access.index)


def _derived_loops(function: ir.Function, loop: ir.For) -> list[ir.For]:
    return [x for x in ir.loops(function.body) if (x.line, x.origins) == (loop.line, loop.origins)]


def _signature(function: ir.Function, loop: ir.For) -> list[object]:
    """Return a value that is unchanged as long as the loop's iterations run whole and in order."""

    def describe(own: ir.For) -> object:
        around = [s.labels for s in function.ancestors(own) if isinstance(s, ir.For)]
        marks = [bool(getattr(own, mark, None)) for mark in ("vectorized", "staged", "mapped")]
        return own.labels, around, marks, own.unrolled and own.unrolled.jam

    return list(map(describe, _derived_loops(function, loop)))
