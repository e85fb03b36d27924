"""A `Site` collects the needs of a statement being scalarized. A `Grid` builds its loops."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import FALSE, Affine
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type, array_type
from ast_tools.compiler.normalize.arrays.needs import Inequality, Need
from ast_tools.compiler.normalize.arrays.scope import Binding, Scope
from ast_tools.compiler.normalize.arrays.values import (
    ZERO,
    Body,
    Index,
    MustHoist,
    Unconvertible,
    Value,
    position,
)
from ast_tools.compiler.options import Options
from ast_tools.errors import Span

Fill = Callable[[Body], ir.Statement | ir.Block]
INDEX_LETTERS = "ijkpqr"


class MustMaterialize(Exception):
    """A deferred array has to be allocated after all, so the conversion must go back."""

    def __init__(self, binding: Binding) -> None:
        self.array_id = binding.array_id


@dataclass
class Site:
    scope: Scope
    names: Names
    options: Options
    reassociate: bool  # float sums may change their order
    span: Span | None = None
    broadcasts: bool = False  # the loops allow for axes that have length one only at run time
    may_broadcast: bool = False  # the statement has such an axis
    assigned: ast.expr | None = None  # the expression that the statement assigns to a variable
    needs: list[Need] = field(default_factory=list)
    used: list[Binding] = field(default_factory=list)  # the deferred arrays that it reads
    sliced: list[Binding] = field(default_factory=list)  # the deferred arrays that it subscripts
    computed: list[tuple[ast.expr, Value]] = field(default_factory=list)  # operands, inner first
    scalars: list[ast.expr] = field(default_factory=list)  # array reads that each iteration repeats

    def require_nonnegative(self, value: Affine, reason: str) -> None:
        """Add the need `value >= 0`, unless it is known to hold."""
        need = Inequality(self.scope.resolve(value), reason)
        if need.condition == FALSE:
            raise Unconvertible
        if not self.scope.implies(need.condition):
            self.needs.append(need)

    def require_equal(self, sizes: Sequence[Affine]) -> Affine:
        """Require equal lengths. Return one, chosen so that statements on the same arrays agree."""
        if all((x.terms, x.constant) == (sizes[0].terms, sizes[0].constant) for x in sizes):
            return sizes[0]
        chosen = min(sizes, key=lambda size: (len(size.terms), syntax.key(size.node())))
        for size in dict.fromkeys(sizes):
            for value in (size - chosen, chosen - size):
                self.require_nonnegative(value, "lengths differ")
        return chosen

    def require_size(self, length: Affine) -> Affine:
        """Require that a length is not negative, because it is used as more than a loop bound."""
        self.require_nonnegative(length, "a slice ends before it starts")
        return length

    def integer(self, node: ast.expr) -> Affine:
        value = integers.evaluate(node)
        if not integers.is_integer(node):
            raise Unconvertible
        if value.is_opaque:
            raise MustHoist(node)
        return value

    def allocate(
        self, name: str, shape: Index, type_: Type, allocator: str = "empty"
    ) -> tuple[ast.Name, ir.Statement]:
        sizes = [self.require_size(length).node() for length in shape]
        is_transposed = type_.layout == "F" and len(shape) > 1
        allocation = syntax.call(
            syntax.expression(f"np.{allocator}"),
            syntax.group(*(sizes[::-1] if is_transposed else sizes)),
            syntax.number_class(type_.element),
        )
        layout = "F" if type_.layout == "F" and shape else "C"
        array = syntax.name(name, array_type(type_.element, len(shape), layout))
        value: ast.expr = allocation
        if is_transposed:
            value = ast.Attribute(allocation, "T", ast.Load())
        elif layout == "F":  # With one axis this copies nothing, and only sets the type's layout.
            value = syntax.call(syntax.expression("np.asfortranarray"), allocation)
        return array, ir.assign(array, syntax.copy_with(value, type=syntax.type_of(array)))


class Grid:
    """Builds loops over the axes of a value. `order` lists the axes, outermost first."""

    def __init__(self, site: Site, value: Value, order: Sequence[int]) -> None:
        self.site, self.order = site, list(order)
        self.variables: dict[int, str] = {}  # An axis of length one has no loop.
        self.bounds: dict[int, tuple[Affine, Affine]] = {}
        index = [ZERO] * len(value.shape)
        for axis in order:
            length = value.shape[axis]
            if length.value != 1:
                taken = {name[0] for name in (*site.scope.indices, *self.variables.values())}
                letter = next((letter for letter in INDEX_LETTERS if letter not in taken), "s")
                self.variables[axis] = site.names.new(letter)
                start = self._start(value.starts[axis] or ZERO, length)
                self.bounds[axis] = start, start + length
                index[axis] = position(self.variables[axis]) - start
        self.index = tuple(index)

    def _start(self, start: Affine, length: Affine) -> Affine:
        """Return the first index: the slice's start, or zero if outer loops only slide it along."""
        moving = {*self.site.scope.indices}

        def moves(value: Affine) -> bool:
            return bool(self.site.scope.resolve(value).variables & moving)

        return ZERO if moves(start) and not moves(length) else start

    def body(self, fill: Fill) -> ir.Block:
        body = Body(self.site.names)
        return body.finish(fill(body))

    def wrap(
        self, body: ir.Block, axes: Sequence[int] | None = None, after: ir.Block = ()
    ) -> ir.Block:
        """Wrap the body in the loops of these axes. `after` follows each loop but the outermost."""
        looped = [axis for axis in (self.order if axes is None else axes) if axis in self.variables]
        for axis in reversed(looped):
            name, (start, stop) = self.variables[axis], self.bounds[axis]
            loop = ir.Loop(
                ir.index_target(name),
                start.node(),
                stop.node(),
                syntax.literal(1),
                body=body,
                labels=(name, f"{name}#1"),
                origins=(name,),
                span=self.site.span,
            )
            body = (loop, *(ir.clone(after) if axis != looped[0] else ()))
        return body


def memory_order(type_: Type | None, ndim: int) -> list[int]:
    axes = list(range(ndim))
    return axes[::-1] if type_ and type_.layout == "F" else axes
