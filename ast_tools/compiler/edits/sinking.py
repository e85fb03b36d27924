"""Code sinking moves the statements between nested loops inward, to make the nest perfect.

for i in range(m):                  for i in range(m):
    row = a[i]                          for j in range(a.shape[1]):
    if x[i] > 0:             ->             wanted = x[i] > 0
        for j in range(len(row)):           row = a[i]
            row[j] = 0                      if wanted:
                                                row[j] = 0

Tests and cheap assignments sink, and invariant bounds are hoisted. `distribution` handles the rest.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences.nest import Nest, Verdict
from ast_tools.compiler.analysis.effects import raising
from ast_tools.compiler.analysis.ranges import integers, solver
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Condition, every
from ast_tools.compiler.edits import bands, copies, guarding
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL, INT64
from ast_tools.errors import UnsupportedError


def sink_branches(
    function: ir.Function, chain: Sequence[ir.For], summary: str
) -> tuple[ir.Function, list[ir.For]]:
    """Move each `if` that stands between two loops of the chain into the inner one."""
    last, length = chain[-1], len(chain)
    for depth in range(length - 1):
        outer = bands.chain_ending_at(function, last, length)[depth]
        outer_body = copies.eliminate_continue(outer.body) or outer.body
        scalars.forbid_jumps(replace(outer, body=outer_body), summary)
        if outer_body != outer.body:
            function = function.replace_statements([outer], [replace(outer, body=outer_body)])
        while True:
            inner = bands.chain_ending_at(function, last, length)[depth + 1]
            if isinstance(owner := function.ancestors(inner)[-1], ir.For):
                break
            names = Names.at(function, bands.chain_ending_at(function, last, length)[0])
            before, opened, after = _sink_branch(function, owner, inner, names, summary)
            function = function.replace_statements(
                [owner], ir.inherit_comments(owner, before) + (opened, *after)
            )
            last = opened if inner is last else last
    return function, bands.chain_ending_at(function, last, length)


def _sink_branch(
    function: ir.Function, branch: ir.Statement, inner: ir.For, names: Names, summary: str
) -> tuple[ir.Block, ir.Loop, ir.Block]:
    """Swap a branch with the loop in it. Return what precedes, the new loop, and what follows."""
    if isinstance(branch, ir.Guarded):
        raise UnsupportedError(
            summary,
            inner.span,
            f"An earlier step guards loop `{inner.name}` anew in each iteration of the outer loop.",
            "Put this decorator below that one.",
        )
    refusal = UnsupportedError(
        summary,
        inner.span,
        "A `while`, a section, or a branch that prepares the inner loop stands between the loops.",
        "Move the test into the innermost loop, or out of the nest.",
    )
    if not isinstance(branch, ir.If) or not isinstance(inner, ir.Loop):
        raise refusal
    test, arm, other = branch.test, branch.body, branch.orelse
    if inner not in arm:
        test, arm, other = syntax.negate(test), other, arm
    at, seen = arm.index(inner), flow.live_after(function, branch) | flow.upward_exposed(other)
    head: ir.Block = ()
    if not isinstance(test, ast.Name) or test.id in flow.assigned([branch]):
        flag = syntax.name(names.new("wanted"), BOOL)
        truth = syntax.copy_with(syntax.expression("bool(test)", test=test), type=BOOL)
        head, test = (ir.assign(flag, test if syntax.type_of(test) == BOOL else truth),), flag
    before, after = arm[:at], arm[at + 1 :]
    while before and (always := _speculate(function, before[0], test, seen)):
        head, before = (*head, always), before[1:]
    if (
        flow.assigned(before) & flow.read([inner, *after])
        or inner.variable in flow.live_after(function, inner) | seen
        or not all(flow.is_invariant(bound, flow.assigned(before)) for bound in inner.bounds)
    ):
        raise refusal
    if before or other:
        head += (ir.If(test, before, other) if before else ir.If(syntax.negate(test), other),)
    tail = (ir.If(test, after),) if after else ()
    return head, replace(inner, body=(ir.If(test, inner.body),)), tail


def _speculate(
    function: ir.Function, statement: ir.Statement, test: ast.expr, seen: set[str]
) -> ir.Statement | None:
    """Return an assignment of a number in a form that is safe when `test` is false, or None."""
    value, targets = _assigned_value(statement), flow.assigned([statement])
    type_ = syntax.type_of(value) if value else None
    if not value or not type_ or not type_.is_number or targets & seen or len(targets) > 1:
        return None
    if flow.is_invariant(value, flow.assigned(function.body)):
        return statement
    zero = syntax.typed_literal(0, type_)
    either = syntax.copy_with(
        syntax.expression("a if b else c", a=value, b=test, c=zero), type=type_
    )
    return ir.inherit_comments(statement, [ir.assign(min(targets), either)])[0]


def sink_assignments(
    function: ir.Function, chain: list[ir.Loop]
) -> tuple[ir.Function, list[ir.Loop]]:
    """Move each cheap assignment that precedes an inner loop to where its value is used."""
    headers, nest = list(chain), None
    moved: list[list[ir.Statement]] = []
    around: list[tuple[ir.Block, ir.Block]] = []
    guards: list[ir.Guard] = []
    for depth, (outer, inner) in enumerate(zip(chain, chain[1:], strict=False)):
        at = outer.body.index(inner)
        kept: list[ir.Statement] = []
        moved.append([])
        for statement in outer.body[:at]:
            kept.append(statement)
            if not (value := _repeatable_value(function, chain[0], outer, statement)):
                continue
            nest = nest or Nest(function, chain[:1])
            if (needed := _no_write_guards(nest, statement, afterwards=True)) is None:
                continue
            guards += needed
            moved[depth].append(statement)
            if not raising.may_raise(value, function.options):
                kept.pop()
        around.append((tuple(kept), outer.body[at + 1 :]))
    if not any(moved):
        return function, chain
    for depth, header in enumerate(headers):
        for statement in reversed(sum(moved[:depth], [])):
            start, stop, step = (_inline_in_bound(statement, bound) for bound in header.bounds)
            header = headers[depth] = replace(header, start=start, stop=stop, step=step)
    rebuilt = [replace(headers[-1], body=_insert_before_uses(sum(moved, []), chain[-1].body))]
    for depth in reversed(range(len(around))):
        visible = sum(moved[: depth + 1], [])
        before, after = around[depth]
        # The header reads its bounds after `before`, and some may not have been inlined.
        header_only = replace(rebuilt[0], body=())
        before = _insert_before_uses(visible, (*before, header_only))[:-1]
        body = (*before, rebuilt[0], *_insert_before_uses(visible, after))
        rebuilt.insert(0, replace(headers[depth], body=body))
    function = guarding.add_guards(function, chain[:1], guards)
    return function.replace_statements(chain[:1], rebuilt[:1]), rebuilt


def hoist_bounds(function: ir.Function, chain: list[ir.Loop]) -> tuple[ir.Function, list[ir.Loop]]:
    """Compute before the nest each inner bound that is invariant in it, such as `n // size`."""
    for depth in range(1, len(chain)):
        outer, inner = chain[depth - 1 : depth + 1]
        wanted = syntax.names_read(*(bound for loop in chain[depth:] for bound in loop.bounds))
        for statement in outer.body[: outer.body.index(inner)]:
            value, targets = _assigned_value(statement), flow.assigned([statement])
            if not value or not targets & wanted or syntax.type_of(value) != INT64:
                continue
            if syntax.names_read(value) & flow.assigned(chain[:1]):
                continue
            if not _is_local(function, chain[0], outer, statement):
                continue
            guards = _no_write_guards(Nest(function, chain[:1]), statement, afterwards=False)
            if guards is None or not scalars.is_pure(function, value):
                continue
            if (reached := _nonempty_condition(chain[:depth], flow.assigned(chain[:1]))) is None:
                continue
            if reached != TRUE:
                value = syntax.expression("a if b else 0", a=value, b=reached.node())
            first = ir.assign(min(targets), syntax.copy_with(value, type=INT64))
            function = guarding.add_guards(function, chain[:1], guards)
            (root,) = ir.replace_statements((chain[0],), [statement], ())
            function = function.replace_statements(
                chain[:1], [*ir.inherit_comments(statement, [first]), root]
            )
            found = bands.chain_ending_at(function, chain[-1], len(chain))
            return hoist_bounds(function, [loop for loop in found if isinstance(loop, ir.Loop)])
    return function, chain


def _nonempty_condition(loops: Sequence[ir.Loop], changed: set[str]) -> Condition | None:
    """Return the condition that the loops' body runs at all, if it can be tested before them."""
    levels, indices = [bands.level_of(loop) for loop in loops], {loop.variable for loop in loops}
    if not all(level.is_exact for level in levels):
        return None
    domain = every(level.domain for level in levels)
    others = [s.node for s in domain.symbols() if s.node and s.key not in indices]
    if syntax.names_read(*others) & changed:
        return None
    return solver.project(domain, keep=lambda symbol: symbol.key not in indices)


def _assigned_value(statement: ir.Statement) -> ast.expr | None:
    node = statement.node if isinstance(statement, ir.Simple) else None
    plain = isinstance(node, ast.Assign) and [type(target) for target in node.targets] == [ast.Name]
    return node.value if plain and isinstance(node, ast.Assign) else None


def _is_local(
    function: ir.Function, root: ir.Loop, outer: ir.Loop, statement: ir.Statement
) -> bool:
    """Whether the nest assigns the variable only here, and every read follows it in `outer`."""
    rivals = flow.assigned(ir.replace_statements((root,), [statement], ()))
    seen = flow.live_after(function, outer) | flow.upward_exposed(outer.body)
    return not flow.assigned([statement]) & (rivals | seen)


def _repeatable_value(
    function: ir.Function, root: ir.Loop, outer: ir.Loop, statement: ir.Statement
) -> ast.expr | None:
    """Return the assigned value, if it is cheap and its variables do not change after it."""
    value, rest = _assigned_value(statement), outer.body[outer.body.index(statement) :]
    if not value or syntax.names_read(value) & flow.assigned(rest):
        return None
    type_ = syntax.type_of(value)
    same_again = _is_view(value) or type_ and type_.is_immutable
    usable = _is_cheap(value, function) and _is_local(function, root, outer, statement)
    return value if usable and same_again else None


def _is_view(value: ast.expr) -> bool:
    """Whether the value only refers to existing data. `[0.0]` or `-a` is a new object each time."""
    if isinstance(value, ast.Subscript):
        basic = (isinstance(x, ast.Slice) or integers.is_integer(x) for x in syntax.indices(value))
        owner = syntax.type_of(value.value)
        copies_items = owner and owner.kind == "list" and isinstance(value.slice, ast.Slice)
        return all(basic) and not copies_items and _is_view(value.value)
    return _is_view(value.value) if isinstance(value, ast.Attribute) else type(value) is ast.Name


def _is_cheap(value: ast.expr, function: ir.Function) -> bool:
    def is_costly(call: ast.Call) -> bool:
        kind = syntax.bound_to(call.func)
        converts = isinstance(kind, type) and issubclass(kind, np.generic | int | float)
        return not (converts or syntax.is_call_to(call, len, min, max, abs))

    calls = (node for node in syntax.walk(value) if isinstance(node, ast.Call))
    unchecked = replace(function.options, boundscheck=False)
    return not any(map(is_costly, calls)) and not raising.may_raise(value, unchecked)


def _no_write_guards(
    nest: Nest, statement: ir.Statement, afterwards: bool
) -> tuple[ir.Guard, ...] | None:
    """Return the guards under which nothing writes what the statement reads, or else None.

    With `afterwards`, only writes in the rest of the statement's own iteration count.
    """

    def reversal(first: Access, second: Access) -> Condition:
        if first.statement is not statement or not second.writes:
            return FALSE
        if not afterwards:
            return TRUE
        later = second.order > first.order
        return every(level.same() for level in first.shared_levels(second)) if later else FALSE

    reads = any(access.statement is statement for access in nest.effects.accesses)
    if reads and (nest.effects.waits or nest.effects.signals or nest.effects.obstacles):
        return None  # Another thread, or code that cannot be analysed, may write the same memory.
    return nest.alias_guards(reversal) if nest.check(reversal) == Verdict() else None


def _insert_before_uses(moved: list[ir.Statement], block: ir.Block) -> ir.Block:
    """Copy each moved assignment to just before its first use in the block, unless it is there."""
    for statement in reversed(moved):
        targets = flow.assigned([statement])
        uses = [at for at, user in enumerate(block) if targets & flow.read([user])]
        if uses and statement not in block:
            block = (*block[: uses[0]], *ir.clone((statement,)), *block[uses[0] :])
    return block


def _inline_in_bound(statement: ir.Statement, bound: ast.expr) -> ast.expr:
    """Rewrite a bound not to read the variable that `statement` assigns, if possible."""
    (name,), value = flow.assigned([statement]), _assigned_value(statement)
    assert value is not None
    if syntax.info(value).lossless and isinstance(value, ast.Call):
        # The variable is a narrowed index. Arithmetic on it is in int64, unless it is unsigned.
        types = [syntax.type_of(node) for node in syntax.walk(bound) if isinstance(node, ast.BinOp)]
        if any(type_ and type_.kind == "uint" for type_ in types):
            return bound
        index = value.args[0]

        def change(node: ast.AST) -> ast.AST | None:
            widened = isinstance(node, ast.Call) and syntax.is_call_to(node, np.int64)
            inner = node.args[0] if isinstance(node, ast.Call) and widened else node
            return index if syntax.is_local(inner) and syntax.key(inner) == name else None

    elif flow.is_invariant(value, ()):
        return syntax.substitute(bound, {name: value})
    else:

        def change(node: ast.AST) -> ast.AST | None:
            size = integers.match_extent(node) if isinstance(node, ast.expr) else None
            return _extent(value, size[1]) if size and syntax.key(size[0]) == name else None

    return syntax.rewrite(bound, change)


def _extent(view: ast.expr, axis: int) -> ast.expr | None:
    """Express the length of an axis of `a[i]` or `a[:, j]` as the length of an axis of `a`."""
    whole = syntax.type_of(view.value) if isinstance(view, ast.Subscript) else None
    if not isinstance(view, ast.Subscript) or not whole or whole.kind != "array":
        return None
    index = syntax.indices(view)
    if not all(integers.is_integer(part) or syntax.key(part) == ":" for part in index):
        return None
    axes = [at for at in range(whole.ndim) if at >= len(index) or type(index[at]) is ast.Slice]
    bounded = (part for part in index if isinstance(part, ast.Slice) and syntax.key(part) != ":")
    return None if any(bounded) else integers.extent(view.value, axes[axis]).node()
