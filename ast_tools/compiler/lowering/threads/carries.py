"""A variable that most iterations of a `prange` assign before they read it, but not surely all.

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
from ast_tools.compiler.analysis.combinators import scans
from ast_tools.compiler.analysis.combinators.sharing import Shared
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL, INT64, NONE, Type, array_type
from ast_tools.compiler.lowering.threads.partials import TRUE, Partials


def carry(partials: Partials, item: Shared) -> ir.Partial:
    names, part, type_ = (
        partials.names,
        partials.part,
        scans.incoming_type(partials.body, item.name),
    )
    assert type_ is not None
    plain = partials.latest(item)
    variable, is_set = syntax.name(item.name, type_), syntax.name(plain.results[1][0], BOOL)
    listed = Type("list", f"list({type_.name})", items=(type_,))
    kind = array_type(type_, 1) if type_.is_number else listed
    values = syntax.name(names.new(f"{item.name}_left"), kind)
    states = syntax.name(names.new(f"{item.name}_states"), array_type(INT64, 1))
    source = syntax.name(names.new(f"{item.name}_source"), INT64)
    private = partials.function.private | {values.id, states.id}
    partials.function = replace(partials.function, private=private)
    first = syntax.cast(variable, type_) if type_.is_number else variable
    filled = syntax.expression(
        "np.full(n, v)" if type_.is_number else "[v] * n", n=partials.parts, v=first
    )
    partials.before += [
        ir.assign(values, syntax.noted(filled, type=kind)),
        ir.code("a = np.zeros(n, np.int64)", a=states, n=partials.parts),
    ]
    waiting = syntax.call(syntax.runtime("threads.last_setter"), states, part, type=INT64)
    taking = ir.assign(variable, syntax.element(values, source))
    wait = (
        ir.assign(source, waiting),
        ir.If(syntax.expression("a >= 0", a=source), (taking,)),
        ir.assign(is_set, TRUE),
    )
    for reader in _first_readers(partials.body, item.name):
        check = ir.If(syntax.negation(is_set), wait)
        partials.leaders.setdefault(reader, []).extend(ir.clone((check,)))
    publish = syntax.call(syntax.runtime("threads.finish_part"), states, part, is_set, type=NONE)
    closing = ir.assign(syntax.element(values, part), variable), ir.code("call", call=publish)
    return replace(plain, closing=closing)


def _first_readers(block: ir.Block, name: str) -> Iterator[ir.Statement]:
    """The statements that may read the variable before the block has assigned it."""
    for at, statement in enumerate(block):
        if name not in flow.exposed(block[: at + 1]) or name not in flow.exposed([statement]):
            continue
        if name in syntax.variables(*statement.leaves):
            yield statement
            return
        for inner in statement.blocks:
            yield from _first_readers(inner, name)
