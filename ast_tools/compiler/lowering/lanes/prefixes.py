"""Scans and filters in lanes.

A scan sums up each lane's iteration, and then finds the value that each lane starts from:

total += x[i]               total_part = load(x, i)
out[i] = total       ->     total_lanes = scan(operator.add, total, total_part)
                            store(out, i, total_lanes + load(x, i))

A counter that only places what is kept needs no lanes of its own:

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
from ast_tools.compiler.lowering import summaries
from ast_tools.compiler.lowering.lanes.calls import as_vector_code, vector
from ast_tools.compiler.lowering.lanes.marks import CompressedStore


def found_in(function: ir.Function, loop: ir.Loop) -> tuple[Nest, list[ScanVariable]] | None:
    """The scans that the loop's lanes can make, if there are any."""
    mark, body = loop.vectorized, loop.body
    names = [
        name
        for name in sorted(flow.loop_carried(loop))
        if not (
            scalars.match_reduction(function, body, name)
            or scalars.match_selection(function, body, name)
        )
    ]
    if not names or mark is None or mark.origin:
        return None
    nest, found = Nest(function, [loop]), []
    for scan in filter(None, (scans.match_scan(nest, loop, name) for name in names)):
        fold = scan.fold
        ordered = fold and (
            fold.later_wins or fold.resets or fold.flipped or fold.operator == "own"
        )
        inexact = fold and fold.regroups and not mark.reassociate
        if scan.type.is_number and scan.type.kind != "complex" and not (ordered or inexact):
            found.append(scan)
    return (nest, found) if found else None


def claims(nest: Nest, loop: ir.Loop, scanned: Sequence[str]) -> dict[str, list[ir.Guard]]:
    """The arrays of which a counter hands each iteration its own elements, with the guards."""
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
    """In place, a later lane may overwrite what an earlier one has yet to read."""
    reads, writes = counters.input_reads(name, accesses), [a for a in accesses if a.writes]
    if any(len(access.levels) > 1 for access in (*reads, *writes)):
        return not reads
    return all(read.order < write.order for read in reads for write in writes)


def compressed(function: ir.Function, loop: ir.Loop, body: ir.Block, name: str) -> ir.Block | None:
    """The body with its stores marked, if the counter moves in one arm and only places those.

    `compress` does not count from the end. So it stores only into an array that the counter claims,
    whose indices are proved or guarded not to be negative.
    """
    plain = copies.eliminate_continue(body)
    rises = plain and counters.increments(ir.Loop(loop.target, *loop.bounds, body=plain), name)
    if not plain or not rises or function.options.boundscheck:
        return None
    path = ir.path_to(plain, next(iter(rises)))
    arm, total = path[-1][1], sum(rise.value or 0 for rise in rises.values())
    if not all(s in arm and (rise.value or 0) > 0 for s, rise in rises.items()):
        return None
    if any(flow.jumps(arm)) or not all(isinstance(owner, ir.If) for owner, _ in path[1:]):
        return None
    differing, counter = varying.variables(loop) - {name}, syntax.name(name, syntax.INT64)
    claimed = claims(Nest(function, [loop]), loop, [name])
    new: list[ir.Statement] = []
    risen = 0
    for statement in arm:
        if statement in rises:
            risen += rises[statement].constant
            continue
        marked = {
            store: syntax.with_mark(
                syntax.substitute(store, {name: syntax.plus(counter, risen)}),
                CompressedStore(name, total),
            )
            for store in _stores(statement, name, differing)
            if syntax.key(store.value) in claimed
        }
        seen = [use for store in marked for use in syntax.reads(store) if use.id == name]
        if len(seen) < len(scalars.mentions((statement,), name)):
            return None
        new += ir.rewrite((statement,), marked.get)  # type: ignore[arg-type]
    if len(scalars.mentions(arm, name)) < len(scalars.mentions(plain, name)):
        return None
    step = ir.Simple(
        syntax.noted(ir.from_template("k += n", k=counter, n=total).node, type=syntax.INT64)
    )
    return ir.replace_statements(plain, arm, (*new, as_vector_code(step, gives_vector=False)))


def _stores(statement: ir.Statement, name: str, differing: set[str]) -> Iterator[ast.Subscript]:
    """Those at the counter plus a constant, which every lane that gets here makes."""
    if isinstance(statement, ir.Loop):
        if not syntax.names_read(*statement.bounds) & differing and not any(
            flow.jumps(statement.body)
        ):
            for inner in statement.body:
                yield from _stores(inner, name, differing)
    elif isinstance(statement, ir.Simple) and isinstance(statement.node, ast.Assign):
        counter = integers.evaluate(syntax.name(name, syntax.INT64))
        for target, _ in syntax.pairs(statement.node.targets[0], statement.node.value):
            if not isinstance(target, ast.Subscript) or syntax.names_read(target) & differing:
                continue
            parts = [part for part in syntax.indices(target) if name in syntax.names_read(part)]
            type_ = syntax.type_of(target.value)
            if len(parts) == 1 and integers.is_integer(parts[0]) and type_ and not type_.packed:
                if (integers.evaluate(parts[0]) - counter).value is not None:
                    yield target


def passes(
    function: ir.Function,
    body: ir.Block,
    found: Sequence[ScanVariable],
    renamed: Mapping[str, ast.expr],
    lanes: int,
    names: Names,
) -> ir.Block | None:
    """What comes before the body, and leaves each scan's start in its `renamed` variable."""
    result: list[ir.Statement] = []
    starts: list[ir.Statement] = []
    groups = scans.group_by_pass(found)
    for group in groups:
        block, sums = summaries.prefix_pass(body, group, names)
        block = prepare.insert_casts(function, block, flow.assigned(block))
        if (plain := copies.eliminate_continue(ir.substitute(block, renamed))) is None:
            return None
        for variable, start in (pair for summary in sums for pair in summary.starts):
            result.append(as_vector_code(ir.assign(variable, vector("splat", start, lanes))))
        result += [*ir.clone(tuple(starts)), *plain]
        for summary in sums:
            scan = summary.scan
            op = syntax.expression(scan.fold.function_name) if scan.fold else syntax.literal(None)
            given = (op, syntax.name(scan.name, scan.type), summary.value, summary.fresh)
            value: ast.expr = vector("scan", *filter(None, given), type=scan.type)
            if group is not groups[-1]:  # The passes to come move it too.
                held = syntax.name(names.new(f"{scan.name}_start"), scan.type)
                result.append(as_vector_code(ir.assign(held, value)))
                value = held
            starts.append(as_vector_code(ir.assign(renamed[scan.name], value)))
    return (*result, *starts)
