"""This lowering passes a variable from part to part, for the rare iteration that reads it unset.

Most iterations of such a `prange` loop assign the variable before they read it.

for i in prange(n):                     for i in ...:  # one part
    for k in range(m):                      for k in range(m):
        if d[i, k] < best:                      if d[i, k] < best:
            label = k               ->              label, label_set = k, True
    out[i] = label                          if not label_set:
                                                ...  # wait for the value that earlier parts leave
                                            out[i] = label

A part waits only if it really reads the variable unassigned, so the usual loop never does.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import kinds
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL, INT64, NONE, array_type
from ast_tools.compiler.lowering.threads.partial_variables import track_last_assignment
from ast_tools.compiler.lowering.threads.partials import TRUE, Partials


def lower_carried_value(partials: Partials, item: kinds.CarriedValue) -> ir.Partial:
    part, type_ = partials.part, item.incoming_type
    plain = track_last_assignment(partials, item.name)
    variable, is_set = syntax.name(item.name, type_), syntax.name(plain.results[1][0], BOOL)
    first = syntax.cast(variable, type_) if type_.is_number else variable
    values, fill = partials.new_table(f"{item.name}_left", type_, first)
    states = partials.new_private(f"{item.name}_states", array_type(INT64, 1))
    source = syntax.name(partials.names.new(f"{item.name}_source"), INT64)
    partials.before += [
        fill,
        ir.from_template("a = np.zeros(n, np.int64)", a=states, n=partials.parts),
    ]
    last_setter = syntax.call(syntax.runtime("threads.last_setter"), states, part, type=INT64)
    take = ir.assign(variable, syntax.element(values, source))
    wait = (
        ir.assign(source, last_setter),
        ir.If(syntax.expression("a >= 0", a=source), (take,)),
        ir.assign(is_set, TRUE),
    )
    for reader in _first_readers(partials.body, item.name):
        partials.insert_before(reader, ir.If(syntax.negate(is_set), wait))
    publish = syntax.call(syntax.runtime("threads.finish_part"), states, part, is_set, type=NONE)
    closing = (
        ir.assign(syntax.element(values, part), variable),
        ir.from_template("call", call=publish),
    )
    return replace(plain, closing=closing)


def _first_readers(block: ir.Block, name: str) -> Iterator[ir.Statement]:
    """Yield the statements that may read the variable before the block has assigned it."""
    for at, statement in enumerate(block):
        if name not in flow.upward_exposed(block[: at + 1]) or name not in flow.upward_exposed(
            [statement]
        ):
            continue
        if name in syntax.names_read(*statement.leaves):
            yield statement
            return
        for inner in statement.blocks:
            yield from _first_readers(inner, name)
