"""This module replaces a loop's body by flat code, behind the guards that the code needs.

for i in range(n):                      for i in range(n):
    x, y = points[i]          ->            if points.shape[1] != 2:
    out[i] = x * y                              ...  # the body as it was written
                                            else:
                                                out[i] = points[i, 0] * points[i, 1]

The guards do not change in the loop. They stand inside it so that the original body, too, runs on
any threads that a later step gives the loop. Lowering moves them out again.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from ast_tools import limits
from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences import coverage, origins
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import FALSE
from ast_tools.compiler.edits import copies, jumps
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import is_real
from ast_tools.compiler.normalize.arrays.expressions import numpy_call
from ast_tools.compiler.normalize.flattening import cleanup, promotion, reuse
from ast_tools.compiler.normalize.flattening.arrays import build_allocation
from ast_tools.compiler.normalize.flattening.builder import SHORT, LengthAssumed
from ast_tools.compiler.normalize.flattening.calls import is_helper_call
from ast_tools.compiler.normalize.flattening.statements import Flattener
from ast_tools.compiler.normalize.flattening.values import FlatBody, Storage, View
from ast_tools.errors import Span, UnsupportedError


def needs_flattening(function: ir.Function, loop: ir.Loop) -> bool:
    """Whether the body calls a helper, or has a tuple, a complex number or an array as a value."""
    if any(isinstance(statement, ir.Guarded) for statement in ir.walk(loop.body)):
        return True
    inner = {x.variable for x in ir.loops(loop.body) if isinstance(x, ir.Loop)}
    for node in ir.nodes(loop.body):
        type_ = type_of(node)
        is_computed = isinstance(node, ast.Call | ast.Subscript | ast.BinOp)
        is_stored = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        if type_ and (is_computed or is_stored) and type_.kind in ("array", "tuple", "complex"):
            return True
        if isinstance(node, ast.Call):
            if is_helper_call(node) or ast.Tuple in map(type, node.args):
                return True
        if isinstance(node, ast.Subscript) and syntax.is_bound(node.value):
            if syntax.names_read(node.slice) & inner:
                return True
    return bool(find_scratch(function, loop))


def flatten_for_lanes(function: ir.Function, loop: ir.Loop, summary: str) -> FlatBody:
    """Like `flatten_body`, for a loop whose iterations are independent."""
    flat = flatten_body(function, loop, summary)
    calls = (node for node in ir.nodes(flat.block) if isinstance(node, ast.Call))
    if not all(map(promotion.touches_no_array, calls)):
        return flat
    flat = promotion.promote_elements(function, loop, flat)
    changing = {loop.variable, *flow.assigned(flat.block)}
    names = Names({*Names.anywhere(function).taken, *changing})
    return replace(flat, block=reuse.reuse_loads(flat.block, changing, names))


def flatten_body(function: ir.Function, loop: ir.Loop, summary: str) -> FlatBody:
    """Flatten the body of a loop that is in canonical form, or raise `UnsupportedError`."""
    known, key = _known_bodies(loop.body[0]), (loop.body, *map(syntax.key, loop.leaves))
    found = known.get(key)
    if isinstance(found, FlatBody):  # A step may since have taken one of its names.
        new = flow.assigned(found.block) - flow.assigned(loop.body)
        found = None if new & flow.live_outside(function, loop) else found
    if found is None:
        try:
            found = _flatten(function, loop, summary)
        except UnsupportedError as error:
            found = error.span, error.cause, error.remedy
        known[key] = found
    if isinstance(found, tuple):
        raise UnsupportedError(summary, *found)
    return found.with_code(found.block, ())


@ir.cache_per_statement
def _known_bodies(first: ir.Statement) -> dict[object, FlatBody | tuple[Span | None, str, str]]:
    return {}


def _flatten(function: ir.Function, loop: ir.Loop, summary: str) -> FlatBody:
    scratch = find_scratch(function, loop)
    assumed: dict[str, int] = {}
    guards: list[ast.expr] = []
    while True:
        flattener = Flattener(function, loop, summary, assumed)
        try:
            block, unproved = _run(flattener, scratch)
        except LengthAssumed as new:
            assumed[syntax.key(new.length)] = new.value
            guards.append(expression("n != k", n=new.length, k=new.value))
            continue
        if not unproved:
            inlined = (x for s in ir.walk(block) if s.inlined for x in ir.loops([s]))
            trips = (copies.constant_trips(x) for x in inlined if isinstance(x, ir.Loop))
            is_small = all(count and count <= SHORT for count in trips)
            flat = FlatBody((), (), flattener.is_loose, flattener.shortens and is_small)
            return flat.with_code(block, [*guards, *flattener.guards])
        scratch = {name: node for name, node in scratch.items() if name not in unproved}


def _run(flattener: Flattener, scratch: dict[str, ast.Name]) -> tuple[ir.Block, set[str]]:
    """Return the flat block, and the `scratch` arrays in which it may read earlier iterations."""
    function, loop = flattener.function, flattener.root
    if function.options.boundscheck:
        cause = "Under `boundscheck`, views and arrays stay as written."
        raise flattener.refuse(loop.target, cause)
    kept = flow.loop_carried(loop) | flow.live_outside(function, loop)
    shared = kept & flow.assigned(loop.body)
    for name in sorted(shared):
        if not all(map(is_real, (function.types or {}).get(name, ()))):
            cause = f"`{name}` outlives an iteration, and is not a real number."
            raise flattener.refuse(scalars.mentions(loop.body, name)[0], cause)
    adopted = {name: _adopt(flattener, node) for name, node in scratch.items()}
    flattener.run_block(jumps.remove_loop_else(loop.body, flattener.names))
    block, replaced = cleanup.replace_arrays(
        tuple(flattener.emitted), flattener.private, flattener.names
    )
    block = cleanup.remove_dead_code(block, shared, function.options)
    size = sum(isinstance(node, ast.expr) for node in ir.nodes(block))
    if size > (most := limits.MAX_FLATTENED_NODES):
        cause = f"With its helpers it has {size:,} operands; the limit is {most:,}."
        raise flattener.refuse(loop.target, cause)
    variables = flattener.changing.union(*replaced.values()) - shared
    unset = flow.upward_exposed(block) & variables
    unproved = {
        name
        for name, storage in adopted.items()
        if storage not in replaced or replaced[storage] & unset
        if not _require_covered(flattener, name)
    }
    block = (*cleanup.initialize(unset, block), *block)
    block = cleanup.make_types_explicit(function, block, shared)
    block = cleanup.coalesce_copies(block, shared)
    arrays = [x for x in flattener.private if x.is_fixed and syntax.key(x.node) in flow.read(block)]
    return (*map(build_allocation, arrays), *block), unproved


def find_scratch(function: ir.Function, loop: ir.Loop) -> dict[str, ast.Name]:
    """Return the arrays that are allocated before the loop for its use alone."""
    found, written = {}, None
    arrays = {x.id for x in ir.nodes(loop.body) if isinstance(x, ast.Name) and syntax.is_array(x)}
    if arrays <= {*function.parameters}:
        return {}
    for name, value in ir.sole_definitions(function).items():
        is_new = numpy_call(value)[0] in ("empty", "zeros", "empty_like", "zeros_like")
        if not (is_new or syntax.calls_runtime(value, "local_empty", "local_zeros")):
            continue
        uses = scalars.mentions(loop.body, name)
        if not uses or name in flow.assigned([loop]) | flow.live_outside(function, loop):
            continue
        if written is None:
            written = Nest(function, [loop]).effects.accesses
        own = [x for x in written if x.base.name == name]
        moves = any(place.value.depends_on(x.levels[0].symbol) for x in own for place in x.index)
        others = origins.aliases(function, name) - {name} - flow.assigned([loop])
        if any(x.writes for x in own) and not (moves or others or origins.escapes(function, name)):
            found[name] = syntax.name(name, type_of(uses[0]))
    return found


def _adopt(flattener: Flattener, node: ast.Name) -> Storage:
    """Give each iteration an array of its own, in place of one from outside the loop."""
    view = flattener.read(node)
    assert isinstance(view, View)
    definition = ir.sole_definitions(flattener.function)[node.id]
    given = definition.args[0] if isinstance(definition, ast.Call) else definition
    lengths = [constant_length(length) for length in getattr(given, "elts", [given])]
    shape = view.shape if None in lengths else [*map(syntax.literal, lengths)]
    own = flattener.allocate(node, node.id, shape, view.storage.element)
    flattener.frame.own.add(node.id)
    flattener.state.bound[node.id] = own
    return own.storage


def constant_length(node: ast.expr) -> int | None:
    """Return the value of a constant integer, which may be the length of a tuple."""
    owner = type_of(node.args[0]) if syntax.is_call_to(node, len) else None
    if owner and owner.kind == "tuple":
        return len(owner.items)
    return integers.evaluate(node).value if integers.is_integer(node) else None


def _require_covered(flattener: Flattener, name: str) -> bool:
    """Guard that each iteration writes the array's elements before it reads them, if one can."""
    nest = Nest(flattener.function, [flattener.root])
    accesses = [access for access in nest.effects.accesses if access.base.name == name]
    stale = coverage.read_before_written(nest, accesses, [nest.effects.levels[flattener.root]])
    if stale is None or stale == FALSE:
        return stale is not None
    # A run that fails the guard uses the real array, so no earlier run may have passed it.
    ancestors = flattener.function.ancestors(flattener.root)
    around = [s for s in ancestors if isinstance(s, ir.For | ir.While)]
    is_settled = flow.is_invariant(stale.node(), flow.assigned(around))
    flattener.guards += [stale.node()] * is_settled
    return is_settled


def install(
    function: ir.Function, loop: ir.Loop, flat: FlatBody, guards: Sequence[ir.Guard] = ()
) -> tuple[ir.Function, ir.Loop]:
    """Give the loop its flat body, under the body's own guards and these others."""
    every = (*guards, *map(as_guard, flat.guards))
    site = ir.Flattened(flat.block, ir.clone_uncommented(loop.body), every, line=loop.line)
    new = replace(loop, body=(site,) if site.guards else flat.block)
    return declare(function.replace_statements([loop], [new]), flat.block), new


def as_guard(test: ast.expr) -> ir.Guard:
    if syntax.calls_runtime(test, "overlap", "self_overlap"):
        arrays = tuple(map(syntax.key, test.args))
        other = f"`{arrays[1]}`" if arrays[1:] else "itself"
        return ir.Guard(test, f"`{arrays[0]}` overlaps {other}", silent=True, arrays=arrays)
    return ir.Guard(test, "a length is not what the flattened code expects", silent=True)


def declare(function: ir.Function, block: ir.Block) -> ir.Function:
    """Add the types of a flat block's variables to the function's table."""
    types = {**(function.types or {})}
    for name, found in cleanup.stored_types(block).items():
        types[name] = types.get(name, frozenset()) | found
    return replace(function, types=types)
