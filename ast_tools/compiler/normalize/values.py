"""This module evaluates the arguments of macros at compile time, and writes values as literals."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ast_tools.compiler import ir
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type
from ast_tools.errors import UnsupportedError

Members = Callable[[ast.expr], tuple[Type | None, ...] | None]


def evaluate(node: ast.expr, macro: str) -> Any:
    summary = f"{macro} cannot evaluate this before the function runs"
    if unknown := {
        read.id for read in syntax.reads(node) if syntax.value_of(read) is syntax.UNBOUND
    }:
        remedy = "Use constants, globals and the indices of loops that are unrolled round it."
        cause = f"`{min(unknown)}` has no value yet."
        raise UnsupportedError(summary, syntax.span_of(node), cause, remedy)
    scope: dict[str, Any] = {}

    def link(part: ast.AST) -> ast.AST | None:
        if (
            not isinstance(part, ast.Name | ast.Attribute)
            or syntax.value_of(part) is syntax.UNBOUND
        ):
            return None
        scope[name := f"value__{len(scope)}"] = syntax.value_of(part)
        return ast.Name(name, ast.Load())

    with refuse_on_error(summary, node):
        return eval(f"({ast.unparse(syntax.rewrite(node, link))})", scope)


@contextmanager
def refuse_on_error(summary: str, node: ast.expr) -> Iterator[None]:
    """Turn an exception from the user's own code into a refusal that points at `node`."""
    try:
        yield
    except Exception as error:
        cause = f"It raises {type(error).__name__}: {error}"
        raise UnsupportedError(summary, syntax.span_of(node), cause) from error


def loop_values(
    loop: ir.Loop | ir.ForEach, members: Members, names: Names, limit: int
) -> tuple[list[ir.Statement], list[ast.expr]]:
    """Return the statements that must precede a loop's copies, and up to `limit` target values.

    `members` gives the types in a tuple whose length is known and whose contents are not.
    """
    if isinstance(loop, ir.Loop):
        iterable: ast.expr = syntax.call(syntax.expression("range"), *loop.range_arguments)
    else:
        iterable = loop.iterable
    tuples = _Tuples(loop, members, names)
    source = evaluate(tuples.substitute(iterable), "unroll")
    with refuse_on_error("unroll cannot iterate over this", iterable):
        found = list(itertools.islice(source, limit))
    type_ = syntax.type_of(loop.target)
    return tuples.before, [_to_node(value, loop.target, type_, loop.name) for value in found]


@dataclass(frozen=True)
class _Member:
    """A placeholder for one member of a tuple whose contents are known only at run time."""

    node: ast.expr


class _Tuples:
    """Replaces run-time tuples by placeholders, wherever nothing looks at their contents."""

    def __init__(self, loop: ir.For, members: Members, names: Names) -> None:
        self.loop, self.members, self.names = loop, members, names
        self.before: list[ir.Statement] = []
        self.changed = {
            n for s in ir.walk([loop]) for x in s.leaves for n in syntax.assigned_names(x)
        }

    def substitute(self, node: Any) -> Any:
        if not syntax.names_read(node):
            return node
        if (items := self.types_in(node)) is not None:
            owner = self.capture(node)
            parts = (
                syntax.copy_with(syntax.element(owner, at), type=t) for at, t in enumerate(items)
            )
            stand_in = syntax.global_name(tuple(map(_Member, parts)), "members")
            return syntax.copy_with(stand_in, source=syntax.info(node).source)
        if syntax.is_call_to(node, len, range, enumerate, zip, reversed) or isinstance(
            node, ast.BinOp | ast.Subscript | ast.Slice
        ):
            return syntax.map_children(node, self.substitute)
        return node

    def types_in(self, node: ast.expr) -> tuple[Type | None, ...] | None:
        if isinstance(node, ast.Tuple | ast.List):
            starred = any(isinstance(item, ast.Starred) for item in node.elts)
            return None if starred else tuple(map(syntax.type_of, node.elts))
        return self.members(node)

    def capture(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Name) and node.id not in self.changed:
            return node
        value = syntax.tuple_of(*node.elts) if isinstance(node, ast.List) else node
        variable = syntax.name(self.names.new(f"{self.loop.name}_items"), syntax.type_of(value))
        self.before.append(ir.assign(variable, value))
        return variable


def _to_node(value: Any, target: ast.expr | None, type_: Type | None, stem: str) -> ast.expr:
    """Return an expression for the value, of type `type_` if that is known."""
    if isinstance(value, _Member):
        converts = type_ and type_.is_number and syntax.type_of(value.node) not in (type_, None)
        return syntax.cast(value.node, type_) if type_ and converts else value.node
    parts = target.elts if isinstance(target, ast.Tuple | ast.List) else []
    if any(isinstance(part, ast.Starred) for part in parts):
        parts = []
    if parts and isinstance(value, tuple | list) and len(value) == len(parts):
        pairs = zip(value, parts, strict=True)
        return syntax.tuple_of(
            *(_to_node(v, part, syntax.type_of(part), stem) for v, part in pairs)
        )
    if type(value) is tuple:
        types = type_.items if type_ and len(type_.items) == len(value) else [None] * len(value)
        members = (_to_node(item, None, own, stem) for item, own in zip(value, types, strict=True))
        return syntax.copy_with(syntax.tuple_of(*members), type=type_)
    if type_ and type_.is_number:
        return syntax.typed_literal(value, type_)
    if value is None or type(value) in (bool, int, float, str, bytes):
        return syntax.copy_with(syntax.literal(value), type=type_)
    return syntax.copy_with(
        syntax.global_name(value, f"{stem.lstrip('_') or 'item'}_value"), type=type_
    )


def prevent_folding(node: Any) -> Any:
    """Keep CPython from folding arithmetic on values that replaced an index, where Numba differs.

    With `i = -1`, `2**i` is 0 in compiled code, but the text `2**-1` is folded to 0.5.
    """
    node = syntax.map_children(node, prevent_folding)
    written = syntax.info(node).source
    if not isinstance(node, ast.BinOp | ast.UnaryOp) or not written or not _is_literal(node):
        return node
    if _is_literal(written.node) or _folds_alike(node):
        return node
    field = "left" if isinstance(node, ast.BinOp) else "operand"
    type_ = syntax.type_of(operand := getattr(node, field))
    return syntax.copy_with(node, **{field: syntax.cast(operand, type_)}) if type_ else node


def _is_literal(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_literal(node.left) and _is_literal(node.right)
    if isinstance(node, ast.UnaryOp):
        return _is_literal(node.operand)
    return isinstance(node, ast.Constant) and isinstance(node.value, int | float | complex)


def _folds_alike(node: ast.BinOp | ast.UnaryOp) -> bool:
    parts = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.operand]
    try:
        operands = [evaluate(part, "unroll") for part in parts]
    except UnsupportedError:
        return True  # What raises is not folded.
    if not all(type(x) is float or type(x) is int and abs(x) < 2**31 for x in operands):
        return False
    if isinstance(node.op, ast.Pow | ast.LShift | ast.RShift):
        whole = all(type(x) is int for x in operands) and 0 <= operands[1] < 64
        return whole and abs(evaluate(node, "unroll")) < 2**63
    return float not in map(type, operands) or not isinstance(node.op, ast.Mod | ast.FloorDiv)
