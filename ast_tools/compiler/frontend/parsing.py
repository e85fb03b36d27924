"""The parser turns a function's syntax tree into the loop IR, and keeps its comments."""

from __future__ import annotations

import ast
import io
import sys
import tokenize
import types
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ast_tools import limits, markers
from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.ranges import is_range, with_iterable
from ast_tools.errors import Span, UnsupportedError

Lookup = Callable[[str], object]


def attach_locations(tree: ast.AST, file: str, lines: Sequence[str]) -> None:
    """Annotate each node of a freshly parsed tree with its source location."""
    check_depth(tree, file, lines)
    text = tuple(lines)
    pending = [(tree, 0)]
    while pending:
        node, margin = pending.pop()
        if isinstance(node, ast.stmt):
            line = text[node.lineno - 1]
            margin = len(line) - len(line.lstrip())
        if getattr(node, "end_lineno", None):
            syntax.annotate(node, source=syntax.SourceText(node, file, text, margin))
        pending += [(child, margin) for child in ast.iter_child_nodes(node)]


def check_depth(tree: ast.AST, file: str, lines: Sequence[str]) -> None:
    """Refuse an expression that is too deep for the recursive passes that follow."""
    most = limits.MAX_EXPRESSION_DEPTH
    pending = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        depth = 0 if isinstance(node, ast.stmt) else depth
        if depth > most and isinstance(node, ast.expr):
            written = syntax.SourceText(node, file, tuple(lines), 0)
            raise UnsupportedError(
                "this expression is too deeply nested to rewrite",
                syntax.span_of(syntax.copy_with(node, source=written)),
                f"The limit is {most} levels, and each term of a sum is one.",
                "Split it over several statements.",
            )
        pending += [(child, depth + 1) for child in ast.iter_child_nodes(node)]


def resolve(node: ast.AST, hidden: frozenset[str], lookup: Lookup) -> None:
    """Annotate each global name and dotted path of a freshly parsed tree with its object."""
    if isinstance(node, syntax.COMPREHENSIONS + syntax.FUNCTIONS):
        for part in syntax.outer_parts(node):
            resolve(part, hidden, lookup)
        hidden |= syntax.scope_names(node)
    for child in ast.iter_child_nodes(node):
        resolve(child, hidden, lookup)
    if isinstance(node, ast.Name) and node.id not in hidden:
        with suppress(KeyError):
            syntax.annotate(node, bound=markers.resolve_marker(lookup(node.id)))
    elif isinstance(node, ast.Attribute):
        owner = syntax.bound_to(node.value)
        if isinstance(owner, types.ModuleType) and hasattr(owner, node.attr):
            syntax.annotate(node, bound=markers.resolve_marker(getattr(owner, node.attr)))


def parse_block(
    body: Sequence[ast.stmt], lines: Sequence[str], after: int, literal_loops: bool = True
) -> ir.Block:
    """Convert statements that have source locations to IR, with the comments after line `after`.

    Without `literal_loops`, a loop over `literal_unroll` becomes an opaque statement.
    """
    parser = _Parser(body, lines, after, literal_loops)
    block = parser.block(body)
    return _append_comments(
        block, parser.take_comments(last_line(body[-1], lines, body[-1].col_offset))
    )


def parse_nested(owner: ast.FunctionDef | ast.With) -> ir.Block:
    """Return the body of a nested function without its docstring, or that of a `with`."""
    body, written = owner.body, syntax.info(owner).source
    assert written is not None
    if (
        len(body) > 1
        and isinstance(owner, ast.FunctionDef)
        and ast.get_docstring(owner) is not None
    ):
        body = body[1:]
    return ir.clone(parse_block(body, written.lines, body[0].lineno - 1))


def _append_comments(block: ir.Block, comments: tuple[str, ...]) -> ir.Block:
    """Put comments below the very last statement, however deep that is."""
    if not comments:
        return block
    last = block[-1]
    if field := next((name for name in reversed(last.BLOCKS) if getattr(last, name)), None):
        changes: dict[str, Any] = {field: _append_comments(getattr(last, field), comments)}
    else:
        changes = {"trailing": "\n".join((last.trailing, *comments))}
    return (*block[:-1], replace(last, **changes))


def last_line(node: ast.stmt, lines: Sequence[str], margin: int) -> int:
    """Return a statement's last line, counting comments below it indented by `margin` or more."""
    last = node.end_lineno or node.lineno
    for number in range(last + 1, len(lines) + 1):
        line = lines[number - 1]
        if line.strip():
            if not line.lstrip().startswith("#") or len(line) - len(line.lstrip()) < margin:
                break
            last = number
    return last


def first_line(node: ast.stmt | ast.expr) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


class _Parser:
    def __init__(
        self, body: Sequence[ast.stmt], lines: Sequence[str], after: int, literal_loops: bool
    ) -> None:
        self.literal_loops = literal_loops
        self.lines, self.done, self.depth = lines, after, 0  # `done` is the last line consumed
        self.comments = _comments(lines, after, last_line(body[-1], lines, body[-1].col_offset))

    def block(self, body: Sequence[ast.stmt]) -> ir.Block:
        block = [new for node in body for new in self.statements(node)]
        if block and isinstance(block[-1], ir.Simple):  # Comments that close a block stay in it.
            below = self.take_comments(last_line(body[-1], self.lines, body[-1].col_offset))
            block[-1] = replace(block[-1], trailing="\n".join((block[-1].trailing, *below)))
        return tuple(block)

    def take_comments(self, last: int) -> tuple[str, ...]:
        """Consume and return the comments and blank lines up to line `last`."""
        numbers = range(self.done + 1, last + 1)
        self.done = max(self.done, last)
        return tuple(
            self.comments.pop(line, "")
            for line in numbers
            if line in self.comments or not self.lines[line - 1].strip()
        )

    def statements(self, node: ast.stmt) -> ir.Block:
        """Convert a statement, expanding `with parallel_chunksize(n):` so its loops can be seen."""
        if not isinstance(node, ast.With) or (size := _chunk_size(node)) is None:
            return (self.statement(node),)
        setter = syntax.global_name(
            sys.modules["numba"].set_parallel_chunksize, "set_parallel_chunksize"
        )
        old = f"chunk_size_before_{node.lineno}"
        comments, self.done = self.take_comments(node.lineno - 1), size.end_lineno or node.lineno
        enter = replace(
            ir.assign(old, syntax.call(setter, size)), line=node.lineno, comments=comments
        )
        leave = ir.Simple(ast.Expr(syntax.call(syntax.clone(setter), old)), line=node.lineno)
        return (enter, *self.block(node.body), leave)

    def statement(self, node: ast.stmt) -> ir.Statement:
        header = _header(node)
        if ir.calls_numba(header, "literal_unroll") and not self.literal_loops:
            header = node
        end = header.end_lineno or node.lineno
        # The emitter regenerates a `range` or macro header, so comments inside it move above it.
        rebuilt = isinstance(node, ast.For) and (is_range(header) or _is_macro(header))
        comments = self.take_comments((end if rebuilt else first_line(header)) - 1)
        self.done = end
        trailing = self.comments.pop(end, "")
        converted = self.convert(node, header)
        return replace(converted, line=first_line(node), comments=comments, trailing=trailing)

    def convert(self, node: ast.stmt, header: ast.stmt | ast.expr) -> ir.Statement:
        if isinstance(node, ast.If):
            return ir.If(node.test, self.block(node.body), self.block(node.orelse))
        if isinstance(node, ast.With) and header is not node:
            return ir.Section(self.block(node.body), syntax.span_of(header))
        if not isinstance(node, ast.For | ast.While) or header is node:
            return ir.Simple(node)
        span = syntax.span_of(node.target if isinstance(node, ast.For) else node.test)
        body, orelse = self.loop_body(node.body, span), self.block(node.orelse)
        if isinstance(node, ast.While):
            return ir.While(node.test, body, orelse)
        return with_iterable(
            ir.ForEach(node.target, node.iter, body=body, orelse=orelse, span=span), node.iter
        )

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


def _chunk_size(node: ast.With) -> ast.expr | None:
    call = node.items[0].context_expr
    wanted = getattr(sys.modules.get("numba"), "parallel_chunksize", None)
    if len(node.items) > 1 or node.items[0].optional_vars or not isinstance(call, ast.Call):
        return None
    if (
        not syntax.is_call_to(call, wanted)
        or len(call.args) != 1
        or any(flow.jumps([ir.Simple(node)]))
    ):
        return None
    return call.args[0]


def _is_macro(node: ast.AST) -> bool:
    callee = syntax.bound_to(node.func) if isinstance(node, ast.Call) else None
    return callee is markers.unroll or callee is markers.unroll_by


def _header(node: ast.stmt) -> ast.stmt | ast.expr:
    """Return the part of a statement that precedes the blocks which the IR holds."""
    if isinstance(node, ast.If | ast.While):
        return node.test
    if isinstance(node, ast.For):
        return node.iter
    if isinstance(node, ast.With) and len(node.items) == 1 and not node.items[0].optional_vars:
        if syntax.is_call_to(node.items[0].context_expr, markers.section):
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
