"""Stack allocation: an array that lasts for one iteration stays off the heap while it is small.

for i in range(n):                  for i in range(n):
    v = np.zeros(3)         ->          v = local_zeros(3, np.float64)

LLVM can then keep an array of constant length in registers.
"""

from __future__ import annotations

import ast

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.dependences import origins
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import is_array
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.normalize.arrays.expressions import numpy_call
from ast_tools.compiler.normalize.arrays.values import is_numeric_array

_ALLOCATORS = {"empty": "local_empty", "zeros": "local_zeros"}


def allocate_on_stack(function: ir.Function) -> ir.Function:
    loops = [s for s in ir.walk_rewritable(function.body) if isinstance(s, ir.For | ir.While)]
    inside = dict.fromkeys(s for loop in loops for s in ir.walk_rewritable(loop.body))
    found: dict[ir.Statement, ir.Block] = {}
    for statement in inside:
        node = getattr(statement, "node", None)
        if isinstance(node, ast.Assign) and [type(x) for x in node.targets] == [ast.Name]:
            name = syntax.key(node.targets[0])
            block = _stack_allocation(name, node.value)
            if block and _dies_with_iteration(function, statement, name):
                found[statement] = ir.inherit_comments(statement, block)
    for old, new in found.items():
        function = function.replace_statements([old], new)
    return function


def _stack_allocation(name: str, node: ast.expr) -> list[ir.Statement] | None:
    (callee, arguments), type_ = numpy_call(node), syntax.type_of(node)
    if not arguments or type_ is None or not is_numeric_array(type_) or type_.layout != "C":
        return None
    rest = [*arguments[1:], *(keyword.value for keyword in getattr(node, "keywords", ()))]
    if not all(flow.is_invariant(x, ()) or getattr(x, "attr", "") == "dtype" for x in rest):
        return None
    array, shape, fills = syntax.name(name, type_), arguments[0], list[ir.Statement]()
    if callee.endswith("_like") and is_array(shape):
        callee, shape = callee.removesuffix("_like"), syntax.expression("a.shape", a=shape)
    if (
        callee == "array"
        and (items := _items(shape, type_))
        and name not in syntax.names_read(node)
    ):
        callee, shape = "empty", syntax.literal(len(items))
        fills = [ir.assign(syntax.element(array, at), item) for at, item in enumerate(items)]
    if callee == "ones" or callee == "full" and _is_invariant_scalar(arguments[1:2], name):
        value = syntax.literal(1) if callee == "ones" else arguments[1]
        callee, fills = "empty", [ir.from_template("a.fill(value)", a=array, value=value)]
    if callee not in _ALLOCATORS:
        return None
    allocator = syntax.runtime(f"scalars.{_ALLOCATORS[callee]}")
    allocation = syntax.call(allocator, shape, syntax.number_class(type_.element), type=type_)
    return [ir.assign(array, allocation), *fills]


def _is_invariant_scalar(given: list[ast.expr], name: str) -> bool:
    return bool(given) and flow.is_invariant(given[0], [name]) and not is_array(given[0])


def _items(node: ast.expr, type_: Type) -> list[ast.expr]:
    """Return the items of `np.array([x, y, z])`, if all have the array's element type already."""
    items = node.elts if isinstance(node, ast.List | ast.Tuple) else []
    return items if all(syntax.type_of(item) == type_.element for item in items) else []


def _dies_with_iteration(function: ir.Function, statement: ir.Statement, name: str) -> bool:
    """Whether only local variables hold the array, and only until the iteration ends."""
    loop = [s for s in function.ancestors(statement) if isinstance(s, ir.For | ir.While)][-1]
    live = (
        flow.upward_exposed(loop.body)
        | flow.upward_exposed(loop.orelse)
        | flow.live_after(function, loop)
    )
    if isinstance(loop, ir.While):
        live |= syntax.names_read(loop.test)
    return not origins.aliases(function, name) & live and not origins.escapes(function, name)
