"""Clearing the space between nested loops of what need not stand there.

for i in range(m):                  for i in range(m):
    row = a[i]                          for j in range(a.shape[1]):
    if x[i] > 0:             ->             wanted = x[i] > 0
        for j in range(len(row)):           if wanted:
            row[j] = 0                          row = a[i]
                                                row[j] = 0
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
from ast_tools.compiler.analysis.ranges import integers, solver
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Condition, every
from ast_tools.compiler.edits import bands, copies, guarding
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL, INT64
from ast_tools.errors import UnsupportedError


def unbranched(
    function: ir.Function, chain: Sequence[ir.For], summary: str
) -> tuple[ir.Function, list[ir.For]]:
    """Put each loop directly in the one before, and the tests that stood between inside it."""
    last, length = chain[-1], len(chain)
    for depth in range(length - 1):
        outer = bands.ending_at(function, last, length)[depth]
        outer_body = copies.without_continue(outer.body) or outer.body
        scalars.forbid_jumps(replace(outer, body=outer_body), summary)
        if outer_body != outer.body:
            function = function.replacing([outer], [replace(outer, body=outer_body)])
        while True:
            inner = bands.ending_at(function, last, length)[depth + 1]
            if isinstance(owner := function.ancestors(inner)[-1], ir.For):
                break
            names = Names.at(function, bands.ending_at(function, last, length)[0])
            before, opened, after = _opened(function, owner, inner, names, summary)
            function = function.replacing([owner], ir.in_place_of(owner, before) + (opened, *after))
            last = opened if inner is last else last
    return function, bands.ending_at(function, last, length)


def _opened(
    function: ir.Function, branch: ir.Statement, inner: ir.For, names: Names, summary: str
) -> tuple[ir.Block, ir.Loop, ir.Block]:
    """The loop with the test of the branch that holds it inside, and what goes before and after."""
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
        test, arm, other = syntax.negation(test), other, arm
    at, seen = arm.index(inner), flow.live_after(function, branch) | flow.exposed(other)
    head: ir.Block = ()
    if not isinstance(test, ast.Name) or test.id in flow.assigned([branch]):
        flag = syntax.name(names.new("wanted"), BOOL)
        truth = syntax.noted(syntax.expression("bool(test)", test=test), type=BOOL)
        head, test = (ir.assign(flag, test if syntax.type_of(test) == BOOL else truth),), flag
    before, after = arm[:at], arm[at + 1 :]
    while before and (always := _unconditional(function, before[0], test, seen)):
        head, before = (*head, always), before[1:]
    if (
        flow.assigned(before) & flow.read([inner, *after])
        or inner.variable in flow.live_after(function, inner) | seen
        or not all(flow.is_invariant(bound, flow.assigned(before)) for bound in inner.bounds)
    ):
        raise refusal
    if before or other:
        head += (ir.If(test, before, other) if before else ir.If(syntax.negation(test), other),)
    tail = (ir.If(test, after),) if after else ()
    return head, replace(inner, body=(ir.If(test, inner.body),)), tail


def _unconditional(
    function: ir.Function, statement: ir.Statement, test: ast.expr, seen: set[str]
) -> ir.Statement | None:
    """An assignment of a number, in a form that may as well run when the test is false."""
    value, made = _assigned_value(statement), flow.assigned([statement])
    type_ = syntax.type_of(value) if value else None
    if not value or not type_ or not type_.is_number or made & seen or len(made) > 1:
        return None
    if flow.is_invariant(value, flow.assigned(function.body)):
        return statement
    zero = syntax.typed_literal(0, type_)
    either = syntax.noted(syntax.expression("a if b else c", a=value, b=test, c=zero), type=type_)
    return ir.in_place_of(statement, [ir.assign(min(made), either)])[0]


def sunk(function: ir.Function, chain: list[ir.Loop]) -> tuple[ir.Function, list[ir.Loop]]:
    """Repeat each cheap assignment that precedes an inner loop where its value is used."""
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
            if not (value := _repeatable(function, chain[0], outer, statement)):
                continue
            nest = nest or Nest(function, chain[:1])
            if (needed := _undisturbed(nest, statement, afterwards=True)) is None:
                continue
            guards += needed
            moved[depth].append(statement)
            if not scalars.may_raise(value, function.options):
                kept.pop()
        around.append((tuple(kept), outer.body[at + 1 :]))
    if not any(moved):
        return function, chain
    for depth, header in enumerate(headers):
        for statement in reversed(sum(moved[:depth], [])):
            start, stop, step = (_inlined(statement, bound) for bound in header.bounds)
            header = headers[depth] = replace(header, start=start, stop=stop, step=step)
    rebuilt = [replace(headers[-1], body=_with_needed(sum(moved, []), chain[-1].body))]
    for depth in reversed(range(len(around))):
        visible = sum(moved[: depth + 1], [])
        before, after = around[depth]
        # The header reads its bounds after `before`, and some may not have been inlined.
        header_only = replace(rebuilt[0], body=())
        before = _with_needed(visible, (*before, header_only))[:-1]
        body = (*before, rebuilt[0], *_with_needed(visible, after))
        rebuilt.insert(0, replace(headers[depth], body=body))
    function = guarding.guarded(function, chain[:1], guards)
    return function.replacing(chain[:1], rebuilt[:1]), rebuilt


def hoisted(function: ir.Function, chain: list[ir.Loop]) -> tuple[ir.Function, list[ir.Loop]]:
    """Compute before the nest each inner bound that is the same throughout, such as `n // size`."""
    for depth in range(1, len(chain)):
        outer, inner = chain[depth - 1 : depth + 1]
        wanted = syntax.variables(*(bound for loop in chain[depth:] for bound in loop.bounds))
        for statement in outer.body[: outer.body.index(inner)]:
            value, made = _assigned_value(statement), flow.assigned([statement])
            if not value or not made & wanted or syntax.type_of(value) != INT64:
                continue
            if syntax.variables(value) & flow.assigned(chain[:1]):
                continue
            if not _is_local(function, chain[0], outer, statement):
                continue
            guards = _undisturbed(Nest(function, chain[:1]), statement, afterwards=False)
            if guards is None or not scalars.is_pure(function, value):
                continue
            if (reached := _ever_reached(chain[:depth], flow.assigned(chain[:1]))) is None:
                continue
            if reached != TRUE:
                value = syntax.expression("a if b else 0", a=value, b=reached.node())
            first = ir.assign(min(made), syntax.noted(value, type=INT64))
            function = guarding.guarded(function, chain[:1], guards)
            (root,) = ir.replaced((chain[0],), [statement], ())
            function = function.replacing(chain[:1], [*ir.in_place_of(statement, [first]), root])
            found = bands.ending_at(function, chain[-1], len(chain))
            return hoisted(function, [loop for loop in found if isinstance(loop, ir.Loop)])
    return function, chain


def _ever_reached(loops: Sequence[ir.Loop], changed: set[str]) -> Condition | None:
    """When the body of these loops runs at all, if that can be told before them."""
    levels, indices = [bands.level_of(loop) for loop in loops], {loop.variable for loop in loops}
    if not all(level.is_exact for level in levels):
        return None
    domain = every(level.domain for level in levels)
    others = [s.node for s in domain.symbols() if s.node and s.key not in indices]
    if syntax.variables(*others) & changed:
        return None
    return solver.projected(domain, keep=lambda symbol: symbol.key not in indices)


def _assigned_value(statement: ir.Statement) -> ast.expr | None:
    node = statement.node if isinstance(statement, ir.Simple) else None
    plain = isinstance(node, ast.Assign) and [type(target) for target in node.targets] == [ast.Name]
    return node.value if plain and isinstance(node, ast.Assign) else None


def _is_local(
    function: ir.Function, root: ir.Loop, outer: ir.Loop, statement: ir.Statement
) -> bool:
    """Is this the nest's only assignment to its variable, and seen only later in its iteration?"""
    rivals = flow.assigned(ir.replaced((root,), [statement], ()))
    seen = flow.live_after(function, outer) | flow.exposed(outer.body)
    return not flow.assigned([statement]) & (rivals | seen)


def _repeatable(
    function: ir.Function, root: ir.Loop, outer: ir.Loop, statement: ir.Statement
) -> ast.expr | None:
    """The value that the statement assigns, if later variables would give the same one."""
    value, rest = _assigned_value(statement), outer.body[outer.body.index(statement) :]
    if not value or syntax.variables(value) & flow.assigned(rest):
        return None
    type_ = syntax.type_of(value)
    same_again = _is_view(value) or type_ and type_.is_immutable
    usable = _is_cheap(value, function) and _is_local(function, root, outer, statement)
    return value if usable and same_again else None


def _is_view(value: ast.expr) -> bool:
    """Anything else that can be changed, such as `[0.0]` or `-a`, is a new object each time."""
    if isinstance(value, ast.Subscript):
        basic = (isinstance(x, ast.Slice) or integers.is_integer(x) for x in syntax.indices(value))
        owner = syntax.type_of(value.value)
        copies_items = owner and owner.kind == "list" and isinstance(value.slice, ast.Slice)
        return all(basic) and not copies_items and _is_view(value.value)
    return _is_view(value.value) if isinstance(value, ast.Attribute) else type(value) is ast.Name


def _is_cheap(value: ast.expr, function: ir.Function) -> bool:
    def costly(call: ast.Call) -> bool:
        kind = syntax.bound_to(call.func)
        converts = isinstance(kind, type) and issubclass(kind, np.generic | int | float)
        return not (converts or syntax.calls(call, len, min, max, abs))

    calls = (node for node in ast.walk(value) if isinstance(node, ast.Call))
    unchecked = replace(function.options, boundscheck=False)
    return not any(map(costly, calls)) and not scalars.may_raise(value, unchecked)


def _undisturbed(
    nest: Nest, statement: ir.Statement, afterwards: bool
) -> tuple[ir.Guard, ...] | None:
    """The guards under which nothing writes what the statement reads. None if something does.

    `afterwards`: only the rest of the statement's own iteration counts.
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
        return None  # Another thread, or code that cannot be read, may write it.
    return nest.alias_guards(reversal) if nest.check(reversal) == Verdict() else None


def _with_needed(moved: list[ir.Statement], block: ir.Block) -> ir.Block:
    """The block, with each moved assignment that it lacks put before its first use."""
    for statement in reversed(moved):
        made = flow.assigned([statement])
        uses = [at for at, user in enumerate(block) if made & flow.read([user])]
        if uses and statement not in block:
            block = (*block[: uses[0]], *ir.clone((statement,)), *block[uses[0] :])
    return block


def _inlined(statement: ir.Statement, bound: ast.expr) -> ast.expr:
    """A bound that does without the variable which the statement assigns, if it can."""
    (name,), value = flow.assigned([statement]), _assigned_value(statement)
    assert value is not None
    if syntax.info(value).lossless and isinstance(value, ast.Call):
        # A narrow index: all arithmetic on it is done in 64 bits, unless that is unsigned.
        types = [syntax.type_of(node) for node in ast.walk(bound) if isinstance(node, ast.BinOp)]
        if any(type_ and type_.kind == "uint" for type_ in types):
            return bound
        index = value.args[0]

        def change(node: ast.AST) -> ast.AST | None:
            widened = isinstance(node, ast.Call) and syntax.calls(node, np.int64)
            inner = node.args[0] if isinstance(node, ast.Call) and widened else node
            return index if syntax.is_local(inner) and syntax.key(inner) == name else None

    elif flow.is_invariant(value, ()):
        return syntax.substitute(bound, {name: value})
    else:

        def change(node: ast.AST) -> ast.AST | None:
            size = integers.measured(node) if isinstance(node, ast.expr) else None
            return _extent(value, size[1]) if size and syntax.key(size[0]) == name else None

    return syntax.rewrite(bound, change)


def _extent(view: ast.expr, axis: int) -> ast.expr | None:
    """The length of an axis of `a[i]` or `a[:, j]`, as that of an axis of `a`."""
    whole = syntax.type_of(view.value) if isinstance(view, ast.Subscript) else None
    if not isinstance(view, ast.Subscript) or not whole or whole.kind != "array":
        return None
    index = syntax.indices(view)
    if not all(integers.is_integer(part) or syntax.key(part) == ":" for part in index):
        return None
    axes = [at for at in range(whole.ndim) if at >= len(index) or type(index[at]) is ast.Slice]
    bounded = (part for part in index if isinstance(part, ast.Slice) and syntax.key(part) != ":")
    return None if any(bounded) else integers.extent(view.value, axes[axis]).node()
