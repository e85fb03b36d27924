"""The `collapse` step does loop coalescing, on the two loops over the last two axes of arrays.

for x in range(1, w):                   a_flat, b_flat = ...  # with those two axes as one
    for c in range(3):           ->     for x in range(3, 3 * w):
        b[x, c] = a[x - 1, c]               b_flat[x] = a_flat[x - 3]
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from functools import partial

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import bands, guarding
from ast_tools.compiler.edits.index_sets import prepare_split
from ast_tools.compiler.edits.names import Names, find_loops
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.types import INT64, Type
from ast_tools.compiler.transforms.formatting import format_step
from ast_tools.errors import UnsupportedError


@dataclass(frozen=True)
class Collapse:
    """Merge two loops, such as those over the pixels of a row and over their colours."""

    outer: str
    inner: str

    def __str__(self) -> str:
        return format_step("collapse", self.outer, self.inner)

    def apply(self, function: ir.Function) -> ir.Function:
        for place in bands.positions_inside(function, self.inner, self.outer, self)[::-1]:
            inner = find_loops(function, self.inner, self)[place]
            outer = bands.find_enclosing(function, inner, self.outer) or inner
            function = _collapse(function, outer, inner, f"{self} cannot make these loops one")
        return function


def _collapse(function: ir.Function, old: ir.For, last: ir.For, summary: str) -> ir.Function:
    outer, inner = (prepare_split(function, loop, summary)[1] for loop in (old, last))
    scalars.forbid_jumps(old, summary, (ast.Continue,))
    indices, changed = {outer.variable, inner.variable}, flow.assigned([old])
    if (
        (outer, inner, old.body) != (old, last, (last,))
        or old.orelse
        or last.orelse
        or syntax.integer_of(inner.start) != 0
        or not flow.is_invariant(inner.stop, changed)
        or indices & flow.live_after(function, old)
        or function.options.boundscheck
    ):
        cause = "They are not a perfect pair over fixed ranges, the inner one counting from 0."
        remedy = "Leave nothing between or after them that needs their indices, and no boundscheck."
        raise UnsupportedError(summary, old.span, cause, remedy)
    count, views = evaluate(inner.stop), _Views(function, outer, inner)
    direct = _forward_substitute(function, inner.body, outer.variable)
    body = ir.rewrite(direct, views.flatten)
    hidden = ir.rewrite(direct, lambda n: syntax.literal(0) if views.flatten(n) else None)
    strays = [node for name in sorted(indices) for node in scalars.mentions(hidden, name)]
    if strays or not views.assignments:
        raise UnsupportedError(
            summary,
            next(filter(None, map(syntax.span_of, strays)), old.span),
            "Their indices are used for more than the last two axes of arrays in C order.",
            f"Use them only as in `a[..., {outer.variable} + 1, {inner.variable}]`.",
        )
    start, stop = (integers.product(evaluate(x), count).node() for x in (outer.start, outer.stop))
    new = replace(outer, start=start, stop=stop, body=body, facts=())
    reason = "the inner loop does not cover an array's last axis"
    tests = [syntax.expression("a.shape[-1] != n", a=a, n=inner.stop) for a in views.arrays]
    guards = [ir.Guard(test, reason, silent=True) for test in tests]
    function = guarding.add_guards(function, [old], guards)
    function = _place_views(function.replace_statements([old], [new]), new, views)
    return function.record(decisions.Transformed(old.place, f"made one with loop `{last.name}`"))


def _place_views(function: ir.Function, loop: ir.Loop, views: _Views) -> ir.Function:
    """Assign the views before the outermost loop in which they can replace their arrays.

    Later steps on those loops then see ordinary arrays, and no `reshape`.
    """
    around, arrays = function.ancestors(loop), syntax.names_read(*views.arrays)
    in_tiles = any(isinstance(s, ir.Loop) and s.mapped for s in around)
    old: ir.Statement = loop
    new = old
    for parent in [] if in_tiles else reversed(around):
        if not isinstance(parent, ir.Loop) or arrays & flow.assigned([parent]):
            break
        (viewed,) = ir.rewrite((parent,), partial(views.flatten_other, _counters(parent)))
        attributes = (node for node in ir.nodes([viewed]) if isinstance(node, ast.Attribute))
        measured = [node.value for node in attributes if node.attr == "shape"]
        if any(use not in measured for name in arrays for use in scalars.mentions((viewed,), name)):
            break
        old, new = parent, viewed
    return function.replace_statements([old], [*views.assignments, new])


def _counters(nest: ir.Loop) -> set[str]:
    """Return the variables of the nest that are only ever indices counting up from 0."""
    counting = [x for x in ir.walk([nest]) if isinstance(x, ir.Loop) and x.stride == 1]
    counting = [x for x in counting if syntax.integer_of(x.start) == 0]
    others = (leaf for s in ir.walk([nest]) if s not in counting for leaf in s.leaves)
    excluded = {
        name for leaf in others for name in syntax.assigned_names(leaf)
    } | flow.upward_exposed([nest])
    return {loop.variable for loop in counting} - excluded


def _forward_substitute(function: ir.Function, block: ir.Block, index: str) -> ir.Block:
    """Replace each variable that is computed from the index, as in `xx = x + dx`, by its value."""
    result: list[ir.Statement] = []
    values: dict[str, ast.expr] = {}
    for at, statement in enumerate(block):
        node, rest = getattr(statement, "node", None), block[at + 1 :]
        if isinstance(node, ast.Assign) and [type(x) for x in node.targets] == [ast.Name]:
            name, value = syntax.key(node.targets[0]), syntax.substitute(node.value, values)
            changed = flow.assigned(rest) | {name}
            needed = name in flow.assigned(rest) | flow.live_after(function, block[-1])
            plain = syntax.type_of(value) == INT64 and flow.is_invariant(value, changed)
            if plain and index in syntax.names_read(value) and not needed and not _has_jump(rest):
                values[name] = value
                continue
        new = ir.map_blocks(statement, lambda inner: _forward_substitute(function, inner, index))
        result += ir.substitute((new,), values)
    return tuple(result)


def _has_jump(block: ir.Block) -> bool:
    return any(flow.jumps(block))


class _Views:
    """The views, one for each array, in which the last two axes are flattened into one."""

    def __init__(self, function: ir.Function, outer: ir.Loop, inner: ir.Loop) -> None:
        self.outer, self.inner, self.names = outer, inner, Names.anywhere(function)
        self.changed = flow.assigned([outer])
        self.arrays: list[ast.expr] = []
        self.assignments: list[ir.Statement] = []
        self.by_name: dict[str, ast.Name] = {}

    def flatten(self, node: ast.AST) -> ast.expr | None:
        """Rewrite an element `a[..., x + dx, c]` to use the view. Return None for other nodes."""
        if not isinstance(node, ast.Subscript) or not syntax.is_local(node.value):
            return None
        type_, index = syntax.type_of(node.value), syntax.indices(node)
        plain = type_ and type_.kind == "array" and type_.layout == "C" and not type_.packed
        if not (type_ and plain and 2 <= len(index) == type_.ndim):
            return None
        *leading, place, colour = index
        if not all(map(integers.is_integer, index)) or syntax.key(colour) != self.inner.variable:
            return None
        shift = evaluate(place) - evaluate(self.outer.index)
        if shift.is_opaque or syntax.key(node.value) in self.changed:
            return None
        if syntax.names_read(shift.node(), *leading) & {self.outer.variable, self.inner.variable}:
            return None
        offset = integers.product(shift, evaluate(self.inner.stop))
        flat = (evaluate(self.outer.index) + offset).node()
        return syntax.copy_with(
            node, value=self.view(node.value, type_), slice=syntax.group(*leading, flat)
        )

    def flatten_other(self, counters: set[str], node: ast.AST) -> ast.expr | None:
        """Rewrite an element that another loop uses, such as a peeled edge, to use the view."""
        if not isinstance(node, ast.Subscript) or syntax.key(node.value) not in self.by_name:
            return None
        view, index = self.by_name[syntax.key(node.value)], syntax.indices(node)
        type_ = syntax.type_of(node.value)
        whole = (
            type_ and len(index) == type_.ndim and all(syntax.type_of(x) == INT64 for x in index)
        )
        if not whole or syntax.key(index[-1]) not in counters:
            return None
        flat = syntax.add(
            syntax.times(index[-2], integers.extent(node.value, len(index) - 1).node()), index[-1]
        )
        return syntax.copy_with(node, value=view, slice=syntax.group(*index[:-2], flat))

    def view(self, array: ast.expr, type_: Type) -> ast.Name:
        if (name := syntax.key(array)) not in self.by_name:
            kind = replace(type_, ndim=type_.ndim - 1)
            view = self.by_name[name] = syntax.name(self.names.new(f"{name}_flat"), kind)
            *sizes, across, colours = (
                syntax.copy_with(syntax.expression("a.shape[n]", a=array, n=axis), type=INT64)
                for axis in range(type_.ndim)
            )
            shape = syntax.group(*sizes, syntax.times(across, colours))
            reshaped = syntax.expression("a.reshape(shape)", a=array, shape=shape)
            self.arrays.append(array)
            self.assignments.append(ir.assign(view, syntax.copy_with(reshaped, type=kind)))
        return self.by_name[name]
