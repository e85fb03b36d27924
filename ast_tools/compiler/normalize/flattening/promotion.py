"""Register promotion keeps in variables the elements that one iteration owns and uses in a loop.

for t in range(steps):              rate_i, count_i = rate[i], count[i]
    if rate[i] > x[t]:      ->      for t in range(steps):
        count[i] += 1                   if rate_i > x[t]:
                                            count_i += 1
                                    count[i] = count_i

LLVM cannot do this for vector code, in which each such access is a gather or has a mask. Guards
check that the elements exist, and that no other array overlaps them.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.dependences import aliases
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.edits import jumps
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import BOOL, is_real
from ast_tools.compiler.normalize.flattening import cleanup
from ast_tools.compiler.normalize.flattening.reuse import name_for
from ast_tools.compiler.normalize.flattening.values import FlatBody


def promote_elements(function: ir.Function, loop: ir.Loop, flat: FlatBody) -> FlatBody:
    block, own = flat.block, flow.assigned(flat.block)
    uses: dict[str, list[ast.Subscript]] = defaultdict(list)
    for node in ir.nodes(block):
        if syntax.is_array_access(node) and own.isdisjoint(syntax.names_read(node.value)):
            uses[syntax.key(node.value)].append(node)
    inner = [s for s in ir.walk(block) if isinstance(s, ir.For | ir.While)]
    repeated = {*ir.nodes(s for each in inner for s in each.body)}
    written = {array for array, nodes in uses.items() if any(map(syntax.is_store, nodes))}
    chosen: dict[str, ast.Subscript] = {}
    for array, nodes in uses.items():
        # An iteration must own all that it touches of an array which the loop writes.
        axes = {_owning_axis(node, loop) for node in nodes}
        if array not in written or len(axes) == 1:
            owned = (x for x in nodes if x in repeated and _owning_axis(x, loop) is not None)
            chosen |= {syntax.key(node): syntax.as_load(node) for node in owned}
    leaves = any(not isinstance(jump, ast.Continue) for jump in flow.jumps(block))
    if not chosen or (loop.stride or 0) < 0 or leaves:
        return flat
    names = Names({*Names.anywhere(function).taken, *own})
    variables = {text: names.new(name_for(node)) for text, node in chosen.items()}
    stored = {syntax.key(x) for array in written for x in uses[array] if syntax.is_store(x)}
    body = cleanup.replace_elements(
        jumps.remove_continues(block, names), lambda x: variables.get(syntax.key(x))
    )
    loads = [ir.assign(variables[text], node) for text, node in chosen.items()]
    stores = [
        ir.assign(node, syntax.name(variables[text], type_of(node)))
        for text, node in chosen.items()
        if text in stored
    ]
    arrays = {array: nodes[0].value for array, nodes in uses.items()}
    guards = [*_bounds_guards(loop, [*chosen.values()])]
    for one in dict.fromkeys(syntax.key(node.value) for node in chosen.values()):
        rivals = (x for x in arrays if x != one and {x, one} & written)
        tests = (aliases.overlap_test(function, arrays[one], arrays[x]) for x in rivals)
        guards += filter(None, tests)
        if one in written and getattr(type_of(arrays[one]), "layout", "") == "A":
            check = syntax.runtime("guards.self_overlap")
            guards.append(syntax.call(check, arrays[one], type=BOOL))
    return flat.with_code((*loads, *body, *stores), guards)


def touches_no_array(call: ast.Call) -> bool:
    types = map(type_of, call.args)
    is_method = isinstance(call.func, ast.Attribute) and not syntax.is_bound(call.func)
    takes_numbers = all(x and x.is_immutable for x in types) and not (call.keywords or is_method)
    return (
        takes_numbers or syntax.is_call_to(call, len) or syntax.calls_runtime(call, "local_empty")
    )


def _owning_axis(node: ast.Subscript, loop: ir.Loop) -> int | None:
    """Return the axis that the loop's index selects, if the other indices are constants."""
    parts, array = syntax.indices(node), type_of(node.value)
    moving = [at for at, part in enumerate(parts) if not _is_natural(part)]
    is_plain = array is not None and is_real(array.element) and not array.packed
    if is_plain and len(moving) == 1 and syntax.key(parts[moving[0]]) == loop.variable:
        return moving[0]
    return None


def _is_natural(node: ast.expr) -> bool:
    return (number := syntax.integer_of(node)) is not None and number >= 0


def _bounds_guards(loop: ir.Loop, elements: list[ast.Subscript]) -> Iterator[ast.expr]:
    needed: dict[str, tuple[ast.expr, int]] = {}
    if not _is_natural(loop.start):
        yield expression("a < 0", a=loop.start)
    for node in elements:
        for axis, part in enumerate(syntax.indices(node)):
            length = integers.extent(node.value, axis).node()
            if (at := syntax.integer_of(part)) is not None:
                text = syntax.key(length)
                needed[text] = length, max(at, needed.get(text, (length, 0))[1])
            elif integers.evaluate(length) != integers.evaluate(loop.stop):
                yield expression("a < b", a=length, b=loop.stop)
    yield from (expression("a <= b", a=length, b=at) for length, at in needed.values())
