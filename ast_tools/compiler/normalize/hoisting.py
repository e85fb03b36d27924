"""Call hoisting: statements that compute a call's value are placed above the call's statement.

y = gain * f(x)         ->      f_result = ...
                                y = gain * f_result

The passes that expand `prange` helpers, comprehensions and stencils share this module.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects.raising import is_arithmetic
from ast_tools.compiler.ir import syntax

_STATEMENTS = (ast.Assign, ast.AugAssign, ast.Expr, ast.Return)
# Expressions that evaluate each of their operands once, in the order of their fields.
_EAGER = (
    ast.BinOp, ast.UnaryOp, ast.Call, ast.keyword, ast.Attribute, ast.Subscript, ast.Slice,
    ast.Tuple, ast.List,
)  # fmt: skip


@dataclass(frozen=True)
class CallSite:
    """A call that its statement is certain to make."""

    statement: ir.Statement
    call: ast.Call
    earlier: tuple[ast.expr, ...]  # what the statement evaluates before the call and its arguments

    @property
    def is_first(self) -> bool:
        """Whether nothing that is evaluated earlier can raise, or see what the call changes."""
        return all(flow.is_invariant(node, ()) for node in self.earlier)

    @property
    def follows_only_reads(self) -> bool:
        """Whether everything that is evaluated earlier is free of side effects."""
        return all(_only_reads(part) for node in self.earlier for part in syntax.walk(node))

    @property
    def is_discarded(self) -> bool:
        node = self.statement.leaves[0]
        return isinstance(node, ast.Expr) and node.value is self.call

    def reusable_target(self, function: ir.Function) -> str:
        """Return the `y` of `y = call(...)` if the result can be built in it, or else nothing."""
        node = self.statement.leaves[0]
        if not isinstance(node, ast.Assign) or node.value is not self.call or node.targets[1:]:
            return ""
        closures = (x for x in ir.nodes(function.body) if isinstance(x, syntax.FUNCTIONS))
        target, read = node.targets[0], syntax.names_read(self.call, *closures)
        return target.id if isinstance(target, ast.Name) and target.id not in read else ""

    def replace_call(self, statements: Sequence[ir.Statement], value: ast.expr) -> ir.Block:
        """Return `statements`, followed by the call's statement with `value` for the call."""
        old = self.statement
        leaf = syntax.rewrite(old.leaves[0], lambda node: value if node is self.call else None)
        is_dead = self.is_discarded or (
            isinstance(leaf, ast.Assign)
            and leaf.value is value
            and [*map(syntax.key, leaf.targets)] == [syntax.key(value)]
        )
        rest = () if is_dead else (replace(old, comments=(), **{old.LEAVES[0]: leaf}),)  # type: ignore[arg-type]
        placed = ir.transform(tuple(statements), lambda new: [replace(new, line=old.line)])
        if is_dead:  # The comment beside the statement goes above those that take its place.
            old = replace(old, comments=(*old.comments, *filter(None, old.trailing.split("\n"))))
        return ir.inherit_comments(old, (*placed, *rest))


def call_sites(function: ir.Function) -> Iterator[CallSite]:
    """Yield the call sites in source order, and within a statement in order of evaluation."""
    for statement in ir.walk(function.body):
        node = statement.leaves[0] if isinstance(statement, ir.Simple | ir.If) else None
        if node is None or any(
            isinstance(x, ast.NamedExpr | ast.Starred) for x in syntax.walk(node)
        ):
            continue
        if isinstance(statement, ir.If):
            yield from _sites_in(statement, statement.test, ())
        elif isinstance(node, _STATEMENTS) and node.value is not None:
            read = (syntax.as_load(node.target),) if isinstance(node, ast.AugAssign) else ()
            yield from _sites_in(statement, node.value, read)


def _sites_in(
    statement: ir.Statement, node: ast.AST, earlier: tuple[ast.expr, ...]
) -> Iterator[CallSite]:
    if not isinstance(node, _EAGER) and not (isinstance(node, ast.Compare) and len(node.ops) == 1):
        return
    before = earlier
    for child in syntax.children(node):
        yield from _sites_in(statement, child, before)
        is_method = child is getattr(node, "func", None) and not syntax.is_bound(child)
        if isinstance(child, ast.keyword) or isinstance(child, ast.Attribute) and is_method:
            before += (child.value,)
        elif isinstance(child, ast.expr):
            before += (child,)
    if isinstance(node, ast.Call):
        yield CallSite(statement, node, earlier)


def is_pure_arithmetic(call: ast.Call) -> bool:
    """Whether the call is of a library function of numbers, and gives it no `out` array."""
    callee = syntax.bound_to(call.func)
    has_out = isinstance(callee, np.ufunc) and len(call.args) + len(call.keywords) > callee.nin
    return is_arithmetic(callee) and not has_out


def _only_reads(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return is_pure_arithmetic(node)
    type_ = syntax.type_of(node)
    is_plain = type_ is None or type_.is_immutable or type_.kind in ("array", "tuple")
    return is_plain and not isinstance(node, syntax.COMPREHENSIONS)


def expand_calls(
    function: ir.Function, expand: Callable[[ir.Function, CallSite], ir.Function | None]
) -> ir.Function:
    """Offer each call once to `expand`, which returns the new, typed function or None."""
    offered: set[tuple[int, object]] = set()
    while True:
        for site in call_sites(function):
            # The copies that `unroll` makes of a call share its place, so None for one covers all.
            written = syntax.info(site.call).source
            place = site.statement.line, written.node if written else syntax.key(site.call)
            if place in offered:
                continue
            if (expanded := expand(function, site)) is not None:
                function = expanded
                break
            offered.add(place)
        else:
            return function


def add_comment(comment: str, block: ir.Block) -> ir.Block:
    if not comment or not block:
        return block
    return (replace(block[0], comments=(comment, *block[0].comments)), *block[1:])


def remove_unused(function: ir.Function, variables: Iterable[str]) -> ir.Function:
    """Remove the sole definition of each of these variables in turn, if nothing reads it now."""
    for name in variables:
        statements = (s for s in ir.walk(function.body) if isinstance(s, ir.Simple))
        definition = [s for s in statements if name in syntax.assigned_names(s.node)]
        if definition and not flow.assigned(definition) & flow.read(function.body):
            function = function.replace_statements(definition, [])
    return function
