"""One statement that is becoming loops: what they need, and how they are spelt."""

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
from ast_tools.compiler.normalize.arrays.needs import Gap, Need
from ast_tools.compiler.normalize.arrays.scope import Named, Scope
from ast_tools.compiler.normalize.arrays.values import (
    ZERO,
    Body,
    Index,
    Opaque,
    Unconvertible,
    Value,
    position,
)
from ast_tools.compiler.options import Options
from ast_tools.errors import Span

Fill = Callable[[Body], ir.Statement | ir.Block]
_LETTERS = "ijkpqr"


class Wanted(Exception):
    """An array that was not made is needed after all."""

    def __init__(self, named: Named) -> None:
        self.place = named.place


@dataclass
class Site:
    scope: Scope
    names: Names
    options: Options
    regroups: bool  # float sums may change their order
    span: Span | None = None
    broadcasts: bool = False  # its loops allow for axes that have length one only at run time
    may_broadcast: bool = False  # it has such an axis
    assigned: ast.expr | None = None  # the value that it gives to a variable
    needs: list[Need] = field(default_factory=list)
    used: list[Named] = field(default_factory=list)  # the unmade arrays that it reads
    sliced: list[Named] = field(default_factory=list)  # those of them that it reads in parts
    scalars: list[ast.expr] = field(default_factory=list)  # that each iteration evaluates anew

    def require(self, gap: Affine, reason: str) -> None:
        """That this is not negative."""
        need = Gap(self.scope.resolved(gap), reason)
        if need.condition == FALSE:
            raise Unconvertible
        if not self.scope.implies(need.condition):
            self.needs.append(need)

    def same(self, sizes: Sequence[Affine]) -> Affine:
        """One length for all of these. Statements on the same arrays choose the same one."""
        chosen = min(sizes, key=lambda size: (len(size.terms), syntax.key(size.node())))
        for size in dict.fromkeys(sizes):
            for gap in (size - chosen, chosen - size):
                self.require(gap, "lengths differ")
        return chosen

    def size(self, length: Affine) -> Affine:
        """A length that serves as a number, and not only as the end of a loop."""
        self.require(length, "a slice ends before it starts")
        return length

    def integer(self, node: ast.expr) -> Affine:
        value = integers.evaluate(node)
        if not integers.is_integer(node):
            raise Unconvertible
        if value.is_opaque:
            raise Opaque(node)
        return value

    def allocation(
        self, name: str, shape: Index, type_: Type, maker: str = "empty"
    ) -> tuple[ast.Name, ir.Statement]:
        sizes = [self.size(length).node() for length in shape]
        turned = type_.layout == "F" and len(shape) > 1
        made = syntax.call(
            syntax.expression(f"np.{maker}"),
            syntax.group(*(sizes[::-1] if turned else sizes)),
            syntax.number_class(type_.element),
        )
        layout = "F" if type_.layout == "F" and shape else "C"
        array = syntax.name(name, array_type(type_.element, len(shape), layout))
        value: ast.expr = made
        if turned:
            value = ast.Attribute(made, "T", ast.Load())
        elif layout == "F":  # With one axis this copies nothing, and gives Numba's type.
            value = syntax.call(syntax.expression("np.asfortranarray"), made)
        return array, ir.assign(array, syntax.noted(value, type=syntax.type_of(array)))

    def nest(self, value: Value, order: Sequence[int]) -> Nest:
        return Nest(self, value, order)


class Nest:
    """Loops over the axes of a value, the outermost first in `order`."""

    def __init__(self, site: Site, value: Value, order: Sequence[int]) -> None:
        self.site, self.order = site, list(order)
        self.variables: dict[int, str] = {}  # An axis of length one has no loop.
        self.bounds: dict[int, tuple[Affine, Affine]] = {}
        index = [ZERO] * len(value.shape)
        for axis in order:
            length = value.shape[axis]
            if length.value != 1:
                taken = {name[0] for name in (*site.scope.indices, *self.variables.values())}
                letter = next((letter for letter in _LETTERS if letter not in taken), "s")
                self.variables[axis] = site.names.new(letter)
                start = self._start(value.starts[axis] or ZERO, length)
                self.bounds[axis] = start, start + length
                index[axis] = position(self.variables[axis]) - start
        self.index = tuple(index)

    def _start(self, start: Affine, length: Affine) -> Affine:
        """A loop counts places in memory, but for a sliding window, where it counts from zero."""
        moving = {*self.site.scope.indices}

        def moves(value: Affine) -> bool:
            return bool(syntax.variables(self.site.scope.resolved(value).node()) & moving)

        return ZERO if moves(start) and not moves(length) else start

    def body(self, fill: Fill) -> ir.Block:
        body = Body(self.site.names)
        last = fill(body)
        return (*body.statements, *(last if isinstance(last, tuple) else [last]))

    def around(
        self, body: ir.Block, axes: Sequence[int] | None = None, after: ir.Block = ()
    ) -> ir.Block:
        """The loops of these axes. `after` follows each one but the outermost."""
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
