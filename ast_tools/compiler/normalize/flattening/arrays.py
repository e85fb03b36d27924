"""`Arrays` evaluates views, elements and allocations, so that only elements reach the flat code.

column = price[:, a]
window = column[t - 3 : t]      ->      price[t - 3 + k, a]
window[k]
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import NamedTuple

from ast_tools import limits
from ast_tools.compiler import ir
from ast_tools.compiler.analysis.dependences import aliases
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.varying import Private
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import INT64, Type, array_type
from ast_tools.compiler.normalize.flattening.builder import SHORT, Builder
from ast_tools.compiler.normalize.flattening.values import Axis, Storage, View, views_in

SMALL = 9  # the most elements in a private array for whose sake loops are unrolled


class Slice(NamedTuple):
    start: ast.expr | None
    stop: ast.expr | None
    step: int


class Arrays(Builder):
    def __init__(
        self, function: ir.Function, root: ir.Loop, summary: str, assumed: Mapping[str, int]
    ) -> None:
        super().__init__(function, root, summary, assumed)
        self.outside: dict[str, Storage] = {}  # the arrays from outside the loop, by their text
        self.private: list[Storage] = []
        self.homes: dict[str, View] = {}  # the storage of each variable that assignments copy into
        # The variables that index something small, and that unrolling may make constant.
        self.indexing: set[str] = set()
        self.sources: dict[str, set[str]] = {}  # the variables that each integer is computed from

    def view_of(self, node: ast.expr, type_: Type) -> View:
        """Return the view of a whole array from outside the loop."""
        if (text := syntax.key(node)) not in self.outside:
            lengths = (integers.extent(node, axis).node() for axis in range(type_.ndim))
            shape = map(self.with_assumptions, lengths)
            self.outside[text] = Storage(node, type_.element, tuple(shape))
        return View.of(self.outside[text])

    def allocate(self, node: ast.AST, stem: str, shape: Sequence[ast.expr], element: Type) -> View:
        """Return a new private array. If its shape is fixed, no allocation is emitted here."""
        lengths = [self.compute("n", n=self.resolve(syntax.convert(n, INT64))) for n in shape]
        if not element.is_number or element.kind == "complex" or not lengths:
            raise self.refuse(node, f"`{stem}` is a new array that does not hold real numbers.")
        is_fixed = all(self.is_stable(n) and self.is_invariant(n) for n in lengths)
        if is_fixed and not self.bound_size(lengths):
            most = limits.MAX_PRIVATE_ELEMENTS
            raise self.refuse(node, f"`{stem}` does not have from 0 to {most:,} elements.")
        lengths = [n if is_fixed else self.freeze(n, f"{stem}_length") for n in lengths]
        name = syntax.name(self.names.new(stem), array_type(element, len(lengths)))
        storage = Storage(name, element, tuple(lengths), True, is_fixed, stem)
        self.private.append(storage)
        if not is_fixed:
            fail = ir.from_template('raise ValueError("negative dimensions not allowed")')
            doubtful = (n for n in lengths if not self.is_nonnegative(n))
            self.emitted += [ir.If(expression("n < 0", n=n), (fail,)) for n in doubtful]
            self.emitted.append(build_allocation(storage))
        return View.of(storage)

    def bound_size(self, lengths: Sequence[ast.expr]) -> bool:
        """Add guards under which an array can be allocated ahead, whether or not it is used."""
        sizes = [*lengths, reduce(syntax.times, lengths)] if lengths[1:] else lengths
        tests = [expression("n < 0", n=length) for length in lengths]
        tests += [expression("n > most", n=n, most=limits.MAX_PRIVATE_ELEMENTS) for n in sizes]
        here, self.tests, self.loops = (self.tests, self.loops), [], {}
        try:
            return all(map(self.exclude, tests))
        finally:
            self.tests, self.loops = here

    # Indexing

    def subscript(self, view: View, index: Sequence[ast.expr | Slice]) -> View:
        """Return the view that fixes or narrows the leading axes."""
        axes, shape = list(view.axes), list[ast.expr]()
        for source, length in enumerate(view.shape):
            at, old = next((at, x) for at, x in enumerate(view.axes) if x.source == source)
            part = index[source] if source < len(index) else Slice(None, None, 1)
            if not isinstance(part, Slice):
                axes[at] = Axis(self.freeze(self.position(old, part, length), "index"))
                continue
            axes[at] = replace(old, source=len(shape))
            if part != Slice(None, None, 1):
                first, length = self.slice_range(part, length)
                start = syntax.add(old.start, syntax.times(old.step, first))
                axes[at] = Axis(self.freeze(start, "start"), old.step * part.step, len(shape))
            shape.append(length)
        return View(view.storage, tuple(axes), tuple(shape))

    def slice_range(self, part: Slice, length: ast.expr) -> tuple[ast.expr, ast.expr]:
        """Return a slice's first position and its length. A reversed slice must be whole."""
        if part.step < 0:
            return self.compute("n - 1", n=length), length
        start = self.clamp(part.start, length) if part.start else syntax.literal(0)
        stop = self.clamp(part.stop, length) if part.stop else length
        is_ordered = self.is_certain("a <= b", a=start, b=stop)
        count = self.compute("b - a" if is_ordered else "max(b - a, 0)", a=start, b=stop)
        if part.step > 1:
            count = self.compute("(n + up) // step", n=count, up=part.step - 1, step=part.step)
        return start, self.freeze(count, "length")

    def clamp(self, end: ast.expr, length: ast.expr) -> ast.expr:
        """Return one end of a slice as a position from 0 to `length`."""
        end = self.bind(syntax.convert(end, INT64), "end")
        if not self.is_nonnegative(end):
            if self.can_assume(expression("a < 0", a=end)):
                return self.freeze(self.compute("max(a + n, 0)", a=end, n=length), "end")
        if not (self.is_nonnegative(end) or self.can_assume(expression("a >= 0", a=end))):
            return self.freeze(
                expression("max(a + n, 0) if a < 0 else min(a, n)", a=end, n=length), "end"
            )
        if not self.is_certain("a <= n", a=end, n=length):
            end = self.compute("min(a, n)", a=end, n=length)
        return self.freeze(end, "end")

    def position(self, axis: Axis, index: ast.expr, length: ast.expr) -> ast.expr:
        """Return the position in the storage for an index along one axis of a view."""
        if (number := syntax.integer_of(index)) is not None and number < 0:
            if not axis.is_whole or syntax.integer_of(length) is not None:
                index = self.compute("n + k", n=length, k=index)
        elif not axis.is_whole:
            index = syntax.convert(index, INT64)
            if not self.is_nonnegative(index):
                index = expression("k + n if k < 0 else k", k=self.bind(index, "index"), n=length)
        if axis.is_whole:
            return index
        return self.compute("a", a=syntax.add(axis.start, syntax.times(axis.step, index)))

    def element(self, node: ast.AST, view: View, index: Sequence[ast.expr]) -> ast.Subscript:
        storage = view.storage
        if storage in self.state.stale:
            raise self.refuse(node, "Two names share this array, and one of them changes it.")
        places = [
            self.position(x, index[x.source], view.shape[x.source]) if x.step else x.start
            for x in view.axes
        ]
        size = storage.size
        if size is not None and size <= SMALL and (storage.is_private or storage.element == INT64):
            self.note_indices(places)
        for place, length in zip(places, storage.shape, strict=True) if size else ():
            self.assume_spans(place, length)
        new = syntax.element(storage.node, *places)
        source = syntax.info(node).source if isinstance(node, ast.Subscript) else None
        return syntax.copy_with(new, type=storage.element, source=source)

    def load(self, node: ast.AST, view: View, index: Sequence[ast.expr]) -> ast.expr:
        """Return an element, as a literal if it is a constant of a global table."""
        element, table = self.element(node, view, index), view.storage.table
        places = [syntax.integer_of(place) for place in syntax.indices(element)]
        if table is None or None in places or view.storage.element.kind == "complex":
            return element
        if not all(-n <= at < n for at, n in zip(places, table.shape, strict=True)):
            return element
        return syntax.typed_literal(table[tuple(places)], view.storage.element)

    def note_indices(self, places: Sequence[ast.expr]) -> None:
        for name in syntax.names_read(*places):
            self.indexing |= {name, *self.sources.get(name, ())}

    def assume_spans(self, place: ast.expr, length: ast.expr) -> None:
        """Guess that `for k in range(len(a))` covers the whole of a short axis that `k` indexes."""
        loop = self.loops.get(place.id) if isinstance(place, ast.Name) else None
        if loop and loop is not self.root and loop.stride == 1:
            if syntax.key(loop.stop) not in self.function.parameters:
                self.assume_equal(loop.stop, length)

    # Stores

    def note_store(self, node: ast.AST, storage: Storage) -> None:
        twins = {x for pair in self.state.twins if storage in pair for x in pair} - {storage}
        if not all(twin.is_private for twin in twins):
            raise self.refuse(node, "This may change an array from outside the loop, or a new one.")
        self.state.stale |= twins
        for pair in self.state.twins if not storage.is_private else ():
            for other in pair - {storage}:
                self.require_apart(node, storage, other)

    def store(self, node: ast.AST, view: View, index: Sequence[ast.expr], value: ast.expr) -> None:
        self.emitted.append(ir.assign(self.element(node, view, index), value))
        self.note_store(node, view.storage)

    def fill(self, node: ast.AST, view: View, item: Callable[[list[ast.expr]], ast.expr]) -> None:
        """Store `item(index)` at each index of the view."""
        lengths = [syntax.integer_of(length) for length in view.shape]
        if None not in lengths and 0 <= (view.storage.size or SHORT + 1) <= SMALL:
            for numbers in product(*(range(length or 0) for length in lengths)):
                index = [*map(syntax.literal, numbers)]
                self.store(node, view, index, item(index))
            return
        loops = [ir.range_loop(self.names.new("at"), 0, length, ()) for length in view.shape]
        outer, self.loops = self.loops, self.loops | {loop.variable: loop for loop in loops}
        self.state.lows |= {loop.variable: 0 for loop in loops}
        with self.capture() as body:
            index = [loop.index for loop in loops]
            self.store(node, view, index, item(index))
        self.loops = outer
        self.changing |= {loop.variable for loop in loops}
        for loop in reversed(loops):
            body = [replace(loop, body=tuple(body))]
        self.emitted += body

    def require_shape(self, node: ast.AST, view: View, shape: Sequence[ast.expr]) -> None:
        pairs = zip(view.shape, shape, strict=False)
        differs = (expression("a != b", a=a, b=b) for a, b in pairs if not syntax.is_same(a, b))
        if len(view.shape) != len(shape) or not all(map(self.exclude, differs)):
            raise self.refuse(node, "The lengths of these arrays may differ.")

    def require_apart(self, node: ast.AST, one: Storage, other: Storage) -> None:
        """Guard against an overlap of two storages."""
        if not (one.is_private or other.is_private):
            self.guards += filter(None, [aliases.overlap_test(self.function, one.node, other.node)])

    def may_overlap(self, node: ast.AST, one: View, other: View) -> bool:
        """Whether two views may share an element, even under the guards that this adds."""
        if one.storage is not other.storage:
            self.require_apart(node, one.storage, other.storage)
            return frozenset((one.storage, other.storage)) in self.state.twins
        fixed = (x for x in zip(one.axes, other.axes, strict=True) if not (x[0].step or x[1].step))
        return not any(
            self.is_certain("a != b and a >= 0 and b >= 0", a=a.start, b=b.start) for a, b in fixed
        )

    def copy(self, node: ast.AST, stem: str, view: View) -> View:
        new = self.allocate(node, stem, view.shape, view.storage.element)
        self.fill(node, new, lambda index: self.load(node, view, index))
        return new

    def copy_as_twin(self, node: ast.AST, source: View, into: View) -> None:
        """Overwrite a private storage with `source`, so that both stand for one array."""
        state, storage = self.state, into.storage
        state.twins = frozenset(pair for pair in state.twins if storage not in pair)
        state.stale -= {storage}
        self.fill(node, into, lambda index: self.load(node, source, index))
        others = {x for pair in state.twins if source.storage in pair for x in pair}
        state.twins |= {frozenset((storage, x)) for x in {source.storage, *others}}

    def assign_home(self, node: ast.AST, name: str, value: View) -> None:
        """Assign an array variable whose value depends on the path that the iteration takes."""
        if name not in self.homes:
            self.homes[name] = self.allocate(node, name, value.shape, value.storage.element)
        home = self.homes[name]
        if not home.storage.is_fixed:
            raise self.refuse(node, f"`{name}` holds one of several arrays, whose length changes.")
        if value.storage is home.storage and value.is_whole:
            return
        if value.storage is home.storage or value.storage.element != home.storage.element:
            raise self.refuse(node, f"`{name}` holds arrays of different kinds.")
        self.require_shape(node, value, home.shape)
        for other, held in list(self.state.bound.items()):  # These refer to the old contents.
            if any(view.storage is home.storage for view in views_in(held)):
                del self.state.bound[other]
        self.copy_as_twin(node, value, home)


def build_allocation(storage: Storage) -> ir.Statement:
    lengths = (syntax.copy_with(length, nonnegative=True) for length in storage.shape)
    arguments = syntax.group(*lengths), syntax.number_class(storage.element)
    allocator = syntax.runtime("scalars.local_empty")
    call = syntax.call(allocator, *arguments, type=type_of(storage.node))
    return ir.assign(storage.node, syntax.with_mark(call, Private()))
