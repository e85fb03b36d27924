"""This analysis recognizes stream compaction, as in `if keep: out[k] = x[i]; k += 1`.

An iteration "claims" the elements from the counter's value at its start to the value at its end.
If it touches only those, no two iterations write one element.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine, Condition, less, some
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64


def increments(loop: ir.Loop, name: str) -> dict[ir.Statement, Affine] | None:
    """Return what each assignment adds to the variable, if all add loop-invariant amounts."""
    changed, found = flow.assigned([loop]) - {name}, {}
    for statement, update in scalars.updates_of(loop.body, name):
        node = statement.leaves[0]
        if update.fold.operator != "+" or update.fold.type != INT64:
            return None
        assert isinstance(node, ast.Assign | ast.AugAssign)
        value = node.value
        if isinstance(node, ast.AugAssign):
            value = ast.BinOp(syntax.as_load(node.target), node.op, value)
        found[statement] = integers.evaluate(value, changed) - _value_of(name)
    setters = [
        s for s in ir.walk(loop.body) if any(name in flow.rebound_names(x) for x in s.leaves)
    ]
    is_invariant = not any(step.is_opaque for step in found.values())
    return found if is_invariant and set(setters) == set(found) else None


def _value_of(name: str) -> Affine:
    return integers.evaluate(syntax.name(name, INT64))


def claim_failure(
    nest: Nest, loop: ir.Loop, name: str, accesses: Sequence[Access]
) -> Condition | None:
    """Return the condition to guard against, or None if the counter does not separate the accesses.

    The loop may compact in place, reading at its own index, if the counter never passes that index.
    """
    inputs = input_reads(name, accesses)
    claimed = [access for access in accesses if access not in inputs]
    lowest = _lowest_claim(loop, name, claimed, 1 if inputs else accesses[0].base.rank)
    if lowest is None:
        return None
    if not inputs:
        return nest.parameters_for(less(lowest, 0))
    writes = [access for access in accesses if access.writes]
    lead = _allowed_lead(nest, loop, inputs, writes)
    rises = increments(loop, name) or {}
    repeated = {s for inner in ir.loops(loop.body) for s in ir.walk([inner])}
    repeated |= {s for x in ir.walk(loop.body) if isinstance(x, ir.While) for s in ir.walk([x])}
    rises_by_one = sum(rise.constant for rise in rises.values()) == 1 and not repeated & {*rises}
    if lead is None or not rises_by_one or len(writes) + len(inputs) < len(accesses):
        return None
    start = integers.evaluate(loop.start)
    behind = less(start + lead, lowest) | some(nest.negative_index(read, 0) for read in inputs)
    return nest.parameters_for(less(lowest, 0) | behind)


def input_reads(name: str, accesses: Sequence[Access]) -> list[Access]:
    """Return the reads whose indices do not use the counter."""
    return [a for a in accesses if not a.writes and name not in syntax.names_read(a.node)]


def _allowed_lead(
    nest: Nest, loop: ir.Loop, reads: Sequence[Access], writes: Sequence[Access]
) -> int | None:
    """Return how far the counter may lead the loop's index before a write spoils a read."""
    index = nest.effects.levels[loop].index
    if loop.stride != 1 or not all(a.direct for a in (*reads, *writes)):
        return None
    leads = {read.node: (read.index[0].value - index).value for read in reads}
    known = [lead for lead in leads.values() if lead is not None]
    if len(known) < len(leads):
        return None
    copied = [_copied_from(write) for write in writes]
    if all(source in leads for source in copied):
        # Copying an element onto itself changes nothing, so the counter may equal a source's index.
        return min(min(known) + 1, *(leads[source] or 0 for source in copied if source))
    last = max(read.order for read in reads)
    after = all(write.order > last and write.levels[-1].loop is loop for write in writes)
    return min(known) if after else None


def _copied_from(write: Access) -> ast.AST | None:
    """Return the source of a copy like `a[k, c] = a[i, c]`, whose later indices are the same."""
    node = write.statement.leaves[0]
    if not isinstance(node, ast.Assign) or node.targets != [write.node]:
        return None
    if not isinstance(node.value, ast.Subscript) or not isinstance(write.node, ast.Subscript):
        return None
    mine, theirs = ([*map(syntax.key, syntax.indices(x)[1:])] for x in (write.node, node.value))
    return node.value if mine == theirs else None


def _lowest_claim(loop: ir.Loop, name: str, accesses: Sequence[Access], axes: int) -> Affine | None:
    """Return the least index used, if one constant shift puts all accesses within the claims."""
    rises = {
        statement: step.value or 0 for statement, step in (increments(loop, name) or {}).items()
    }
    if min(rises.values(), default=0) <= 0 or not all(access.is_explicit for access in accesses):
        return None
    for axis in range(axes):
        shifts = [_shifts(loop, name, rises, access, axis) for access in accesses]
        if all(shifts):
            highest = min(shift[-1] for shift in shifts)
            if max(shift[0] for shift in shifts) <= highest:
                return _value_of(name) + highest
    return None


def _shifts(
    loop: ir.Loop, name: str, rises: dict[ir.Statement, int], access: Access, axis: int
) -> range:
    """Return each shift of an iteration's claim under which it contains this access."""
    assert isinstance(access.node, ast.Subscript)
    parts = syntax.indices(access.node)[: axis + 1]
    plain = all(isinstance(part, ast.Slice) or integers.is_integer(part) for part in parts)
    if not plain or len(parts) <= axis or isinstance(parts[axis], ast.Slice):
        return range(0)
    offset = (integers.evaluate(parts[axis]) - _value_of(name)).value
    path = ir.path_to(loop.body, access.statement)
    if offset is None or not path:
        return range(0)
    before, after, sure = 0, 0, True
    places = [*(owner for owner, _ in path[1:]), access.statement]
    for (_, block), place in reversed(list(zip(path, places, strict=True))):
        at = block.index(place)
        before += sum(rises.get(statement, 0) for statement in block[:at])
        for statement in block[at:]:
            after += rises.get(statement, 0) if sure else 0
            sure = sure and not any(flow.jumps([statement]))
    return range(offset - after + 1, offset + before + 1)
