"""This module vectorizes prefix sums (scans) and stream compaction.

For a scan, a prefix pass reduces each lane's iteration. `scan` then gives each lane its start:

total += x[i]               total_part = load(x, i)
out[i] = total       ->     total_lanes = scan(operator.add, total, total_part)
                            store(out, i, total_lanes + load(x, i))

In stream compaction the counter only says where to store, so it stays a scalar:

if x[i] > 0:                mask = load(x, i) > 0
    out[k] = x[i]    ->     compress(out, lanes(k, 8), load(x, i), mask)
    k += 1                  k += count_lanes(mask)
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, varying
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators import counters, scalars, scans
from ast_tools.compiler.analysis.combinators.scans import ScanVariable
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE
from ast_tools.compiler.edits import copies, prepare
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import is_real
from ast_tools.compiler.lowering import partial_scans
from ast_tools.compiler.lowering.vectors.calls import as_vector_code, vector
from ast_tools.compiler.lowering.vectors.marks import CompressedStore


def find_scans(function: ir.Function, loop: ir.Loop) -> tuple[Nest, list[ScanVariable]] | None:
    """Return the loop's nest and the scans in it that can be vectorized, or None if none can."""
    mark, body = loop.vectorized, loop.body
    carried = sorted(flow.loop_carried(loop))
    names = [name for name in carried if not scalars.match_reduction(function, body, name)]
    names = [name for name in names if not scalars.match_selection(function, body, name)]
    if not names or mark is None or mark.origin:
        return None
    nest, found = Nest(function, [loop]), []
    for scan in filter(None, (scans.match_scan(nest, loop, name) for name in names)):
        fold = scan.fold
        if fold and (fold.later_wins or fold.resets or fold.flipped or fold.operator == "own"):
            continue
        if is_real(scan.type) and not (fold and fold.regroups and not mark.reassociate):
            found.append(scan)
    return (nest, found) if found else None


def find_claimed_arrays(
    nest: Nest, loop: ir.Loop, scanned: Sequence[str]
) -> dict[str, list[ir.Guard]]:
    """Return the arrays in which a counter gives each iteration its own elements, with guards."""
    result: dict[str, list[ir.Guard]] = {}
    for name in (name for name in scanned if counters.increments(loop, name)):
        for base, accesses in nest.by_base.items():
            written = base.node and any(access.writes for access in accesses)
            fails = counters.claim_failure(nest, loop, name, accesses) if written else None
            if fails is not None and fails != TRUE and _reads_come_first(name, accesses):
                reason = f"an index of `{base.name}` is negative, or overtakes a read"
                result[base.name] = [] if fails == FALSE else [ir.Guard(fails.node(), reason)]
    return result


def _reads_come_first(name: str, accesses: Sequence[Access]) -> bool:
    """Return whether, when compacting in place, every lane reads before any lane overwrites."""
    reads, writes = counters.input_reads(name, accesses), [a for a in accesses if a.writes]
    if any(len(access.levels) > 1 for access in (*reads, *writes)):
        return not reads
    return all(read.order < write.order for read in reads for write in writes)


def mark_compaction(
    function: ir.Function, loop: ir.Loop, body: ir.Block, name: str
) -> ir.Block | None:
    """Return the body with its stores marked `CompressedStore`, or None if this is no compaction.

    The counter `name` must move in one arm of a branch, and be used only to index those stores.
    `compress` does not wrap negative indices, so it stores only into an array that the counter
    claims, whose indices are proved or guarded not to be negative.
    """
    plain = copies.eliminate_continue(body)
    increments = plain and counters.increments(ir.Loop(loop.target, *loop.bounds, body=plain), name)
    if not plain or not increments or function.options.boundscheck:
        return None
    path = ir.path_to(plain, next(iter(increments)))
    arm, total = path[-1][1], sum(amount.value or 0 for amount in increments.values())
    if not all(s in arm and (amount.value or 0) > 0 for s, amount in increments.items()):
        return None
    if any(flow.jumps(arm)) or not all(isinstance(owner, ir.If) for owner, _ in path[1:]):
        return None
    divergent, counter = varying.find_variables(loop) - {name}, syntax.name(name, syntax.INT64)
    claimed = find_claimed_arrays(Nest(function, [loop]), loop, [name])
    new: list[ir.Statement] = []
    offset = 0
    for statement in arm:
        if statement in increments:
            offset += increments[statement].constant
            continue
        marked = {
            store: syntax.with_mark(
                syntax.substitute(store, {name: syntax.plus(counter, offset)}),
                CompressedStore(name, total),
            )
            for store in _find_counter_stores(statement, name, divergent)
            if syntax.key(store.value) in claimed
        }
        seen = [use for store in marked for use in syntax.reads(store) if use.id == name]
        if len(seen) < len(scalars.mentions((statement,), name)):
            return None
        new += ir.rewrite((statement,), marked.get)  # type: ignore[arg-type]
    if len(scalars.mentions(arm, name)) < len(scalars.mentions(plain, name)):
        return None
    increment = ir.from_template("k += n", k=counter, n=total).node
    advance = ir.Simple(syntax.copy_with(increment, type=syntax.INT64))
    return ir.replace_statements(plain, arm, (*new, as_vector_code(advance, gives_vector=False)))


def _find_counter_stores(
    statement: ir.Statement, name: str, divergent: set[str]
) -> Iterator[ast.Subscript]:
    """Yield the stores at the counter plus a constant that every active lane makes."""
    if isinstance(statement, ir.Loop):
        is_uniform = not syntax.names_read(*statement.bounds) & divergent
        if is_uniform and not any(flow.jumps(statement.body)):
            for inner in statement.body:
                yield from _find_counter_stores(inner, name, divergent)
    elif isinstance(statement, ir.Simple) and isinstance(statement.node, ast.Assign):
        counter = integers.evaluate(syntax.name(name, syntax.INT64))
        for target, _ in syntax.pair_targets(statement.node.targets[0], statement.node.value):
            if not isinstance(target, ast.Subscript) or syntax.names_read(target) & divergent:
                continue
            parts = [part for part in syntax.indices(target) if name in syntax.names_read(part)]
            type_ = syntax.type_of(target.value)
            if len(parts) == 1 and integers.is_integer(parts[0]) and type_ and not type_.packed:
                if (integers.evaluate(parts[0]) - counter).value is not None:
                    yield target


def build_passes(
    function: ir.Function,
    body: ir.Block,
    found: Sequence[ScanVariable],
    renamed: Mapping[str, ast.expr],
    lanes: int,
    names: Names,
) -> ir.Block | None:
    """Return the prefix passes, which leave each lane's start in the scan's `renamed` variable."""
    result: list[ir.Statement] = []
    starts: list[ir.Statement] = []
    groups = scans.group_by_pass(found)
    for group in groups:
        block, partials = partial_scans.build_prefix_pass(body, group, names)
        block = prepare.insert_casts(function, block, flow.assigned(block))
        if (plain := copies.eliminate_continue(ir.substitute(block, renamed))) is None:
            return None
        for variable, start in (pair for partial in partials for pair in partial.starts):
            result.append(as_vector_code(ir.assign(variable, vector("splat", start, lanes))))
        result += [*ir.clone(tuple(starts)), *plain]
        for partial in partials:
            scan = partial.scan
            op = syntax.expression(scan.fold.function_name) if scan.fold else syntax.literal(None)
            given = (op, syntax.name(scan.name, scan.type), partial.value, partial.fresh)
            value: ast.expr = vector("scan", *filter(None, given), type=scan.type)
            if group is not groups[-1]:  # Later passes update the variable too, so save its start.
                saved = syntax.name(names.new(f"{scan.name}_start"), scan.type)
                result.append(as_vector_code(ir.assign(saved, value)))
                value = saved
            starts.append(as_vector_code(ir.assign(renamed[scan.name], value)))
    return (*result, *starts)
