"""This module chooses between computing an array's elements again and keeping them in memory.

Loops compute an operand more than once if it is broadcast or read at several offsets, or if several
nests read it. That is left so only while an element is cheap (`Value.is_costly`):

image += np.exp(x)      ->      array = np.exp(x)
                                image += array
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ast_tools.compiler import ir
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.normalize.arrays.scope import Binding
from ast_tools.compiler.normalize.arrays.site import MustMaterialize, Site
from ast_tools.compiler.normalize.arrays.statements import Result
from ast_tools.compiler.normalize.arrays.values import MustHoist


def all_inputs(used: Iterable[Binding]) -> tuple[Binding, ...]:
    """Return these deferred arrays and those that they are computed from, each before its own."""
    found = [x for binding in used for x in (binding, *binding.inputs)]
    return tuple(dict.fromkeys(reversed(found)))[::-1]


def check_operands(site: Site, result: Result) -> None:
    """Hoist the outermost costly operand that the statement would compute more than once."""
    passes, depth = _measure(result)
    for node, value in reversed(site.computed):
        is_repeated = passes > 1 or value.rank < depth
        if is_repeated and not value.is_view and not value.mask and value.is_costly:
            # Inside a fused expression, an element may be wider than an array would keep it.
            is_exact = (
                not syntax.info(node).fused or syntax.type_of(value.sample()[-1]) == value.dtype
            )
            if is_exact and node is not site.assigned:
                raise MustHoist(node)


def count_readers(site: Site, result: Result, readers: Counter[tuple[int, str]]) -> None:
    """Count the nests that compute each deferred array, and materialize one that costs too much."""
    passes, depth = _measure(result)
    for binding in all_inputs(site.used):
        assert binding.array_id is not None
        readers[binding.array_id] += passes
        is_repeated = readers[binding.array_id] > 1 or binding.value.rank < depth
        is_repeated |= binding in site.sliced or site.broadcasts and site.may_broadcast
        if is_repeated and binding.value.is_costly:
            raise MustMaterialize(binding)


def _measure(result: Result) -> tuple[int, int]:
    """Return the number of nests that the statement always runs, and the depth of the deepest."""
    if result.value:
        return 0, result.value.rank
    nests = [statement for statement in result.block if isinstance(statement, ir.For)]
    depths = (len(ir.path_to(result.block, loop)) for loop in ir.loops(nests))
    return max(len(nests), 1), max(depths, default=0)
