"""Macro expansion handles `unroll` (full loop unrolling), `unroll_by` and `inline`.

for k in unroll(range(2)):              s += a[0]
    if inline(k == 0):          ->      s -= a[1]
        s += a[k]
    else:
        s -= a[k]

`unroll_by` only leaves a mark on its loop, which lowering expands.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import replace

from ast_tools import limits, markers
from ast_tools.combinators import positive_integer
from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits import copies, prepare
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.normalize import hoisting, values
from ast_tools.errors import UnsupportedError

_USAGE = {
    markers.unroll: "for i in unroll(iterable):",
    markers.unroll_by: "for i in unroll_by(iterable, factor):",
    markers.inline: "if inline(condition):",
}


def uses(function: ir.Function, *wanted: object) -> bool:
    return any(syntax.bound_to(n) is macro for n in ir.nodes(function.body) for macro in wanted)


def erase_macros(function: ir.Function, keep: bool = False) -> ir.Function:
    """Remove the macro calls. With `keep`, loops and tests are marked with what was asked for."""

    def change(statement: ir.Statement) -> ir.Block:
        if isinstance(statement, ir.If) and (given := arguments_of(statement.test, markers.inline)):
            if not syntax.names_read(*given):
                return select_arm(statement, given[0])
            # The test may read an unrolled loop's index. The mark needs a node that survives
            # the substitution of that index, so it goes on a call of `bool`.
            test = syntax.copy_with(syntax.expression("bool(test)", test=given[0]), inlined=True)
            return (replace(statement, test=test if keep else given[0]),)
        if isinstance(statement, ir.ForEach):
            loop = mark_unrolling(statement)
            return (loop if keep or loop is statement else replace(loop, unrolled=None),)
        return (statement,)

    function = replace(function, body=ir.transform(function.body, change))
    _refuse_misplaced(function)
    return function


def _refuse_misplaced(function: ir.Function) -> None:
    for node in ir.nodes(function.body):
        for macro, usage in _USAGE.items():
            if isinstance(node, ast.Call) and syntax.bound_to(node.func) is macro:
                raise UnsupportedError(
                    f"{macro.__name__} cannot be expanded here",
                    syntax.span_of(node),
                    f"It must be written `{usage}`, outside `try`, `with` and inner functions.",
                    "Move it there, or expand it first with ast_tools.passes.apply_passes.",
                )


def arguments_of(node: ast.expr, macro: object) -> list[ast.expr]:
    """Return the arguments of a call of this macro, or nothing for any other expression."""
    if not isinstance(node, ast.Call) or syntax.bound_to(node.func) is not macro:
        return []
    name, usage = next((m.__name__, usage) for m, usage in _USAGE.items() if m is macro)
    batched = macro is markers.unroll_by
    given = [item for item in node.args if not isinstance(item, ast.Starred)]
    given += [word.value for word in node.keywords if batched and word.arg == "factor"]
    if not len(given) == len(node.args) + len(node.keywords) == (2 if batched else 1):
        remedy = f"Write `{usage}`."
        raise UnsupportedError(f"{name} is misused", syntax.span_of(node), remedy=remedy)
    return given


def mark_unrolling(loop: ir.ForEach) -> ir.For:
    """Return the loop with a mark in place of its macro, if it has one."""
    if given := arguments_of(loop.iterable, markers.unroll):
        return replace(ir.with_iterable(loop, given[0]), unrolled=copies.FULLY_UNROLLED)
    if given := arguments_of(loop.iterable, markers.unroll_by):
        return replace(ir.with_iterable(loop, given[0]), unrolled=ir.Unrolled(_factor(given[1])))
    return loop


def literal_loops(function: ir.Function) -> list[ir.ForEach]:
    """Return the loops over Numba's `literal_unroll`, whose bodies are typed for each item."""
    every = (loop for loop in ir.loops(function.body) if isinstance(loop, ir.ForEach))
    return [loop for loop in every if ir.calls_numba(loop.iterable, "literal_unroll")]


def mark_literal_loops(function: ir.Function) -> ir.Function:
    """Mark `literal_unroll` loops as `unroll`. Refuse where the two would give different types."""
    for loop in literal_loops(function):
        assert isinstance(loop.iterable, ast.Call)
        if flow.loop_carried(loop) or flow.assigned([loop]) & flow.live_after(function, loop):
            raise UnsupportedError("Numba gives a variable one type for all the items", loop.span)
        marked = replace(loop, iterable=loop.iterable.args[0], unrolled=copies.FULLY_UNROLLED)
        function = function.replace_statements([loop], [marked])
    return function


def _factor(node: ast.expr) -> int:
    try:
        return positive_integer(values.evaluate(node, "unroll_by"), "the factor")
    except (TypeError, ValueError) as error:
        summary = "unroll_by cannot use this factor"
        raise UnsupportedError(summary, syntax.span_of(node), f"{error}.".capitalize()) from None


def select_arm(branch: ir.If, condition: ast.expr) -> ir.Block:
    value = values.evaluate(condition, "inline")
    with values.refuse_on_error("inline cannot tell whether this is true", condition):
        arm = branch.body if value else branch.orelse
    return ir.inherit_comments(branch, hoisting.add_comment(branch.trailing, arm))


def unroll_fully(
    loop: ir.Loop | ir.ForEach,
    live: set[str],
    names: Names,
    members: values.Members = lambda node: None,
    limit: int = limits.MAX_UNROLLED_STATEMENTS,
) -> tuple[ir.Block, int]:
    """Unroll a loop fully. Return the statements that replace it, and the number of copies."""
    before, found = values.loop_values(loop, members, names, limit + 1)
    summary = f"unroll cannot expand loop `{loop.name}`"
    if len(found) > limit:
        raise UnsupportedError(
            summary,
            loop.span,
            f"Its iterable is endless, or gives more than {limit:,} values.",
            "Unroll it in batches, with unroll_by(iterable, 4).",
        )
    copies.check_size(loop, len(found), summary, limit)
    assign = copies.needs_assignment(loop, loop.target, live)
    bodies = copies.copy_body(loop.body, loop.target, found, names, assign)
    new = (*before, *copies.join_copies(loop, bodies, names))
    return ir.inherit_comments(loop, hoisting.add_comment(loop.trailing, new)), len(found)


def expand_macros(function: ir.Function, arguments: Mapping[str, Type]) -> ir.Function:
    """Expand `unroll` and `inline`, and leave a mark for `unroll_by`."""
    function = erase_macros(function, keep=True)
    loops = [loop for loop in ir.loops(function.body) if _is_pending(loop)]
    typed = loops and function.types is not None
    if typed:
        body = prepare.insert_casts(function, function.body, flow.assigned(loops))
        function = replace(function, body=body)
    expander = _Expander(function, arguments)
    body = expander.block(function.body)
    body = ir.map_leaves(body, values.prevent_folding) if typed else body
    return replace(expander.function, body=body)


def _is_pending(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.If):
        return copies.is_inlined(statement)
    return isinstance(statement, ir.For) and statement.unrolled == copies.FULLY_UNROLLED


class _Expander:
    """Expands from the outside in, since an inner macro may read an outer index."""

    def __init__(self, function: ir.Function, arguments: Mapping[str, Type]) -> None:
        self.function, self.arguments = function, arguments
        self.names = Names.anywhere(function)
        # Liveness is keyed by line and labels, so that the copies of a loop share the original's.
        self.live: dict[tuple[int, tuple[str, ...]], set[str]] = {}
        for loop in filter(_is_pending, ir.loops(function.body)):
            after = flow.live_after(function, loop)
            self.live.setdefault((loop.line, loop.labels), set()).update(after)

    def block(self, block: ir.Block) -> ir.Block:
        return tuple(new for statement in block for new in self.statement(statement))

    def statement(self, statement: ir.Statement) -> ir.Block:
        if not _is_pending(statement):
            return (ir.map_blocks(statement, self.block),)
        if isinstance(statement, ir.If):
            assert isinstance(statement.test, ast.Call)
            return self.block(select_arm(statement, statement.test.args[0]))
        assert isinstance(statement, ir.Loop | ir.ForEach)
        live, size = self.live[statement.line, statement.labels], 0
        new, count = unroll_fully(statement, live, self.names, self.members)
        text = f"unrolled fully, into {count} cop{'y' if count == 1 else 'ies'}"
        self.function = self.function.record(decisions.Transformed(statement.place, text))
        done: list[ir.Statement] = []
        for part in new:
            written = self.statement(part)
            done += written
            size += copies.count_statements(written)
            summary = f"unroll cannot expand loop `{statement.name}`"
            copies.require_room(size, limits.MAX_UNROLLED_STATEMENTS, summary, statement.span)
        return tuple(done)

    def members(self, node: ast.expr) -> tuple[Type | None, ...] | None:
        type_ = syntax.type_of(node)
        if type_ is None and isinstance(node, ast.Subscript):
            outer, at = self.members(node.value), syntax.integer_of(node.slice)
            type_ = outer[at] if outer and at is not None and abs(at) < len(outer) else None
        if type_ is None and isinstance(node, ast.Name):
            body = self.function.body
            leaves = (leaf for statement in ir.walk(body) for leaf in statement.leaves)
            stores = [leaf for leaf in leaves if node.id in syntax.assigned_names(leaf)]
            if node.id not in self.function.parameters and len(stores) == 1:
                return _literal_members(stores[0])
            type_ = None if stores else self.arguments.get(node.id)
        return type_.items if type_ and type_.kind == "tuple" else None


def _literal_members(node: ast.AST) -> tuple[None, ...] | None:
    """Return one unknown type for each member in `name = (first, second)`."""
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Tuple):
        whole = all(isinstance(target, ast.Name) for target in node.targets)
        if whole and not any(isinstance(item, ast.Starred) for item in node.value.elts):
            return (None,) * len(node.value.elts)
    return None


def erase_fork(node: ast.AST) -> ast.AST | None:
    if isinstance(node, ast.Call) and syntax.bound_to(node.func) is markers.fork:
        return syntax.tuple_of(*(syntax.rewrite(item, erase_fork) for item in node.args))
    return None
