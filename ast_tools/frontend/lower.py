"""From a function's syntax tree to the loop IR."""

from __future__ import annotations

import ast
import io
import tokenize
import types
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from ast_tools import ir, limits, macros, syntax
from ast_tools.errors import Span, UnsupportedError

Lookup = Callable[[str], object]


def adopt(tree: ast.AST, file: str, lines: Sequence[str]) -> None:
    """Mark each node of a freshly parsed tree with where it was written."""
    text = tuple(lines)
    pending = [(tree, 0, 0)]
    while pending:
        node, margin, depth = pending.pop()
        if isinstance(node, ast.stmt):
            line = text[node.lineno - 1]
            margin, depth = len(line) - len(line.lstrip()), 0
        if getattr(node, "end_lineno", None):
            vars(node)["written"] = syntax.Written(node, file, text, margin)
        if depth > limits.MAX_EXPRESSION_DEPTH:
            raise UnsupportedError(
                "this expression is too deeply nested to rewrite",
                syntax.span_of(node),
                f"The limit is {limits.MAX_EXPRESSION_DEPTH} levels, and each term of a sum is one.",
                "Split it over several statements.",
            )
        pending += [(child, margin, depth + 1) for child in ast.iter_child_nodes(node)]


def resolve(node: ast.AST, hidden: frozenset[str], lookup: Lookup) -> None:
    """Mark each global name and dotted path of a freshly parsed tree with its object."""
    if isinstance(node, syntax.COMPREHENSIONS + syntax.FUNCTIONS):
        for part in syntax.outer_parts(node):
            resolve(part, hidden, lookup)
        hidden |= syntax.own_names(node)
    for child in ast.iter_child_nodes(node):
        resolve(child, hidden, lookup)
    if isinstance(node, ast.Name) and node.id not in hidden:
        with suppress(KeyError):
            vars(node)["bound"] = lookup(node.id)
    elif isinstance(node, ast.Attribute):
        owner = syntax.bound_to(node.value)
        if isinstance(owner, types.ModuleType) and hasattr(owner, node.attr):
            vars(node)["bound"] = getattr(owner, node.attr)


def is_range(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or not 1 <= len(node.args) <= 3:
        return False
    callee = syntax.bound_to(node.func)
    home = getattr(callee, "__module__", None) or ""
    parallel = getattr(callee, "__name__", "") == "prange" and home.startswith("numba.")
    return syntax.calls(node, callee if parallel else range)


def range_bounds(node: ast.Call) -> tuple[ast.expr, ast.expr, ast.expr]:
    given = [syntax.literal(0), *node.args] if len(node.args) == 1 else node.args
    return given[0], given[1], given[2] if len(given) == 3 else syntax.literal(1)


def lower(body: Sequence[ast.stmt], lines: Sequence[str], after: int) -> ir.Block:
    """The IR of adopted statements, with the comments that follow line `after`."""
    return _Lowering(body, lines, after).block(body)


def named(block: ir.Block) -> ir.Block:
    """Give each loop its names: its variables, bare and numbered in source order."""
    seen: Counter[str] = Counter()

    def label(statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Loop | ir.Each):
            variables = list(dict.fromkeys(syntax.binds(statement.target)))
            seen.update(variables)
            labels = [name for v in variables for name in (v, f"{v}#{seen[v]}")]
            statement = replace(statement, labels=tuple(labels))
        return ir.map_blocks(statement, lambda inner: tuple(map(label, inner)))

    return tuple(map(label, block))


class _Lowering:
    def __init__(self, body: Sequence[ast.stmt], lines: Sequence[str], after: int) -> None:
        self.lines, self.done, self.depth = lines, after, 0
        last = body[-1].end_lineno or after
        self.comments = _comments(lines, after, last)

    def block(self, body: Sequence[ast.stmt]) -> ir.Block:
        return tuple(self.statement(node) for node in body)

    def statement(self, node: ast.stmt) -> ir.Statement:
        above = range(self.done + 1, node.lineno)
        comments = tuple(
            self.comments.pop(line, "")
            for line in above
            if line in self.comments or not self.lines[line - 1].strip()
        )
        header = _header(node)
        self.done = header.end_lineno or node.lineno
        trailing = self.comments.pop(self.done, "")
        lowered = self.bare(node, header)
        return replace(lowered, line=node.lineno, comments=comments, trailing=trailing)

    def bare(self, node: ast.stmt, header: ast.stmt | ast.expr) -> ir.Statement:
        if isinstance(node, ast.If):
            return ir.If(node.test, self.block(node.body), self.block(node.orelse))
        if isinstance(node, ast.With) and header is not node:
            return ir.Section(self.block(node.body), syntax.span_of(header))
        if not isinstance(node, ast.For | ast.While):
            return ir.Simple(node)
        span = syntax.span_of(node.target if isinstance(node, ast.For) else node.test)
        body, orelse = self.loop_body(node.body, span), self.block(node.orelse)
        if isinstance(node, ast.While):
            return ir.While(node.test, body, orelse)
        return over(ir.Each(node.target, node.iter, body=body, orelse=orelse, span=span), node.iter)

    def loop_body(self, body: Sequence[ast.stmt], span: Span | None) -> ir.Block:
        self.depth += 1
        if self.depth > limits.MAX_NESTING:
            raise UnsupportedError(
                "these loops are too deeply nested to rewrite",
                span,
                f"The limit is {limits.MAX_NESTING} loops.",
                "Move the inner loops into a helper function.",
            )
        block = self.block(body)
        self.depth -= 1
        return block


def over(loop: ir.Each, iterable: ast.expr) -> ir.For:
    """The same loop over another iterable, as a `Loop` if that is a range."""
    if isinstance(loop.target, ast.Name) and isinstance(iterable, ast.Call) and is_range(iterable):
        fields = {name: value for name, value in vars(loop).items() if name not in loop.LEAVES}
        return ir.Loop(loop.target, *range_bounds(iterable), **fields)
    return replace(loop, iterable=iterable)


def _header(node: ast.stmt) -> ast.stmt | ast.expr:
    """The part of a statement that precedes the blocks which the IR holds."""
    if isinstance(node, ast.If | ast.While):
        return node.test
    if isinstance(node, ast.For):
        return node.iter
    if isinstance(node, ast.With) and len(node.items) == 1 and not node.items[0].optional_vars:
        if syntax.calls(node.items[0].context_expr, macros.section):
            return node.items[0].context_expr
    return node


def _comments(lines: Sequence[str], first: int, last: int) -> dict[int, str]:
    # Indentation is dropped, since the text starts in the middle of a file.
    text = "".join(line.lstrip() + "\n" for line in lines[first - 1 : last])
    found = {}
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.COMMENT:
                found[token.start[0] + first - 1] = token.string.rstrip()
    return found
