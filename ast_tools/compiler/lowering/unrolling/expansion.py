"""Loop unrolling replaces a loop that `unroll_by` marked by batches of copies, and a remainder.

for i in range(5):              for i in range(0, 4, 2):
    total += x[i]        ->         total += x[i]
                                    total += x[i + 1]
                                for i in range(4, 5):
                                    total += x[i]

With `reassociate`, each copy of a reduction gets an accumulator of its own.
"""

from __future__ import annotations

from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits import copies, prepare
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.lowering import reductions
from ast_tools.compiler.lowering.unrolling import batches, interleave


def unroll_loop(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Unroll a marked loop over a range. Its inner loops must have been unrolled already."""
    mark = loop.unrolled
    assert mark is not None
    summary = f"unroll_by cannot unroll loop `{loop.name}`"
    copies.check_size(loop, mark.factor, summary)
    names, live = Names.at(function, loop), flow.live_after(function, loop)
    regroups = mark.reassociate and not (mark.jam or loop.orelse)
    regrouped = reductions.find_regrouped(function, loop) if regroups else {}
    body = prepare.insert_casts(function, loop.body, flow.loop_carried(loop))
    assign = copies.needs_assignment(loop, loop.target, live)
    before, plain = prepare.canonicalize(replace(loop, body=body), names, own_index=assign)
    if not mark.jam and batches.may_overflow(plain):
        counting, plain = batches.normalize_loop(plain, names, loop.name)
        before += counting
    offsets = batches.copy_indices(plain, mark.factor)
    opening: ir.Block = ()
    closing: ir.Block = ()
    if mark.jam:
        body = interleave.jam_copies(plain, offsets, names, live)
    else:
        bodies = copies.copy_body(plain.body, plain.target, offsets, names, assign=False)
        for name, fold in regrouped.items():
            own = [syntax.name(names.new(f"{name}_{n}"), fold.type) for n in range(1, len(bodies))]
            opening += tuple(ir.assign(partial, reductions.neutral_of(fold)) for partial in own)
            bodies[1:] = (ir.substitute(b, {name: x}) for b, x in zip(bodies[1:], own, strict=True))
            closing += (reductions.merge_partials(name, fold, *own),)
        body = tuple(statement for copy in bodies for statement in copy)
    loops, has_remainder = batches.build_range_loops(plain, mark.factor, body, names)
    new = ir.inherit_comments(loop, [*before, *opening, *loops, *closing])
    text = f"unrolled by {mark.factor}"
    if mark.jam:
        text += ", and jammed into its inner loops"
    if not has_remainder:
        text += "; it has no remainder"
    function = function.record(decisions.Transformed(loop.place, text, "unrolled"))
    for name in regrouped:
        function = function.record(decisions.Regrouped(loop.place, name, "parts", mark.factor))
    return function.replace_statements([loop], new)


def unroll_iterators(function: ir.Function) -> ir.Function:
    """Unroll the marked loops whose iterations cannot be counted before they start."""
    # Without types, such a loop cannot be told from one over a range.
    while function.types is not None and (marked := _marked_iterator_loops(function)):
        loop = marked[-1]
        assert loop.unrolled
        factor, names = loop.unrolled.factor, Names.at(function, loop)
        copies.check_size(loop, factor, f"unroll_by cannot unroll loop `{loop.name}`")
        body = prepare.insert_casts(function, loop.body, flow.loop_carried(loop))
        iterator = syntax.expression("iter(items)", items=loop.iterable)
        new = batches.unroll_iterator(replace(loop, body=body), factor, iterator, names)
        decision = decisions.Transformed(loop.place, f"unrolled by {factor}", "unrolled")
        function = function.replace_statements([loop], ir.inherit_comments(loop, new))
        function = function.record(decision)
    return function


def _marked_iterator_loops(function: ir.Function) -> list[ir.ForEach]:
    return [x for x in ir.loops(function.body) if isinstance(x, ir.ForEach) and x.unrolled]
