"""This module prints one `ast` node, keeping the text, layout and comments that the user wrote."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from ast_tools.compiler.ir import syntax

# This character stands for a line break inside a string literal, which must not be indented.
STRING_BREAK = "\0"

# Python's levels of precedence, loosest first. NUMBER is an int, which `(1).real` must bracket.
(YIELD, TUPLE, TEST, OR, AND, NOT, COMPARE, BIT_OR, XOR, BIT_AND) = range(10)
(SHIFT, SUM, PRODUCT, SIGN, POWER, AWAIT, NUMBER, ATOM) = range(10, 18)
_OPERATORS = {
    ast.Or: OR, ast.And: AND, ast.Not: NOT, ast.BitOr: BIT_OR, ast.BitXor: XOR, ast.BitAnd: BIT_AND,
    ast.LShift: SHIFT, ast.RShift: SHIFT, ast.Add: SUM, ast.Sub: SUM, ast.Pow: POWER,
    ast.USub: SIGN, ast.UAdd: SIGN, ast.Invert: SIGN,
}  # fmt: skip
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.BoolOp)
_FORMS = {
    ast.NamedExpr: YIELD, ast.Yield: YIELD, ast.YieldFrom: YIELD, ast.Tuple: TUPLE,
    ast.IfExp: TEST, ast.Lambda: TEST, ast.Compare: COMPARE, ast.Await: AWAIT,
}  # fmt: skip


def format_node(node: ast.AST, context: int = YIELD) -> str:
    """Return a node's source, in brackets if its precedence is below `context`."""
    if type(node) is ast.Name:
        return node.id
    result = _splice(node)
    if result is None:
        result = _unparse(node)
    broken = "\n" in result and isinstance(node, ast.expr) and not _is_bracketed(node)
    if broken and (lead := _hanging_indent(node)):
        return f"(\n{lead}{result}\n)"
    return f"({result})" if _precedence(node) < context or broken else result


def _hanging_indent(node: ast.AST) -> str:
    """Return the indent, relative to its statement, of an expression that starts a line."""
    written = syntax.info(node).source
    if not written:
        return ""
    lead = written.lines[written.node.lineno - 1][: written.node.col_offset]
    return lead[written.margin :] if lead.isspace() else ""


def _is_bracketed(node: ast.expr) -> bool:
    if isinstance(node, ast.Call | ast.Subscript):
        return isinstance(node.func if isinstance(node, ast.Call) else node.value, ast.Name)
    unbracketable = (ast.Slice, ast.Starred)
    if isinstance(node, ast.Tuple):
        return any(isinstance(item, ast.Slice) for item in node.elts)
    return isinstance(node, (ast.List, ast.Dict, ast.Set, *unbracketable, *syntax.COMPREHENSIONS))


def _precedence(node: ast.AST) -> int:
    if isinstance(node, _OPERATIONS):
        return _OPERATORS.get(type(node.op), PRODUCT)
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return NUMBER
    if isinstance(node, ast.Tuple) and (not node.elts or _has_brackets(node)):
        return ATOM
    return _FORMS.get(type(node), ATOM)


def _has_brackets(node: ast.Tuple) -> bool:
    written = syntax.info(node).source
    if not written or not _has_same_shape(node, written.node):
        return False
    source = _between(written, _start(written.node), _end(written.node))
    if not source.startswith("("):
        return False
    # `(a), (b)` starts with a bracket too, but with `.x` appended it still parses as a tuple.
    try:
        parsed = ast.parse(f"({source}.x)", mode="eval").body
    except SyntaxError:
        return False
    return isinstance(parsed, ast.Attribute)


def _needed_precedence(parent: ast.AST, field: str) -> int:
    """Return the precedence that a child in this field needs to go without brackets."""
    own = _precedence(parent)
    if isinstance(parent, ast.BinOp):
        if own == POWER:
            return AWAIT if field == "left" else SIGN
        return own + 1 if field == "right" else own
    if isinstance(parent, ast.UnaryOp):
        return own
    if isinstance(parent, ast.BoolOp | ast.Compare | ast.Await):
        return own + 1
    if isinstance(parent, ast.IfExp | ast.comprehension):
        return {"orelse": TEST, "target": TUPLE}.get(field, OR)
    if isinstance(parent, ast.Attribute):
        return ATOM
    if isinstance(parent, ast.Subscript):
        return TUPLE if field == "slice" else NUMBER
    if isinstance(parent, ast.Starred):
        return BIT_OR
    if isinstance(parent, ast.Expr) and not isinstance(parent.value, ast.NamedExpr):
        return YIELD
    if field == "func":
        return NUMBER
    if isinstance(parent, ast.Dict) and None in parent.keys:  # A key of None stands for `**items`.
        return BIT_OR
    return TUPLE if isinstance(parent, ast.Assign | ast.AugAssign | ast.Return) else TEST


def _children(node: ast.AST) -> Iterator[tuple[ast.AST, str, ast.AST]]:
    """Yield the nearest descendants that have source positions, each with parent and field."""
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                if "lineno" in child._attributes:
                    yield node, field, child
                else:
                    yield from _children(child)


def _unparse(node: ast.AST) -> str:
    """Print a node that has no usable source text. Its children may still have theirs."""
    if isinstance(node, ast.JoinedStr) or "body" in node._fields and isinstance(node, ast.stmt):
        return ast.unparse(ast.fix_missing_locations(node))
    if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
        return _quote(node.value)
    if isinstance(node, ast.Tuple) and node.elts:
        items = [format_node(item, TEST) for item in node.elts]
        return f"{items[0]}," if len(items) == 1 else ", ".join(items)
    source = ast.unparse(syntax.copy_with(_flatten(node), lineno=0))
    return source[1:-1] if _precedence(node) == YIELD else source  # `unparse` brackets these


def _flatten(parent: ast.AST) -> ast.AST:
    """Replace each operand by a name that holds its text."""
    fields = {id(child): field for owner, field, child in _children(parent) if owner is parent}

    def to_text(child: ast.AST) -> ast.AST:
        if isinstance(child, ast.expr):
            needed = _needed_precedence(parent, fields[id(child)])
            return ast.Name(format_node(child, needed), ast.Load())
        return _flatten(child) if child._fields else child

    return syntax.map_children(parent, to_text)


def _quote(value: str | bytes) -> str:
    """Return a literal in double quotes, unless that would take more escapes."""
    literal = repr(value)
    if '"' in literal:
        return literal
    prefix, _, rest = literal.partition("'")
    return f'{prefix}"{rest[:-1]}"'


def _has_same_shape(new: Any, old: Any) -> bool:
    """Return whether two nodes differ only in children that have source positions."""
    if isinstance(new, list):
        return isinstance(old, list) and len(new) == len(old) and all(map(_is_same_slot, new, old))
    if type(new) is not type(old):
        return False
    if not isinstance(new, ast.AST):
        return bool(new == old)
    fields = [field for field in new._fields if field != "ctx"]
    return all(_is_same_slot(getattr(new, f, None), getattr(old, f, None)) for f in fields)


def _is_same_slot(new: Any, old: Any) -> bool:
    placed = all(isinstance(n, ast.AST) and "lineno" in n._attributes for n in (new, old))
    return placed or _has_same_shape(new, old)


def _splice(node: ast.AST) -> str | None:
    """Return the user's text with changed children spliced in, or None if it cannot be reused."""
    written = syntax.info(node).source
    if not written or not _has_same_shape(node, written.node):
        return None
    old = written.node
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Constant | ast.JoinedStr):
        if isinstance(node, ast.JoinedStr) and ast.dump(node) != ast.dump(old):
            return None
        source = _between(written, _start(old), _end(old), dedent=False)
        # Literals that are joined over several lines need the brackets that were around them.
        joined = "\n" in source and not _is_one_expression(source)
        return (f"({source})" if joined else source).replace("\n", STRING_BREAK)
    pairs = sorted(zip(_children(node), _children(old), strict=True), key=lambda p: _start(p[1][2]))
    parts, at = [], _start(old)
    for (parent, field, child), (_, _, before) in pairs:
        inner = _splice(child)
        if inner is None:
            inner = format_node(child)
        elif isinstance(child, ast.stmt):
            indent = written.lines[child.lineno - 1][
                written.margin : (syntax.info(child).source or written).margin
            ]
            inner = inner.replace("\n", "\n" + indent)
        needed = _needed_precedence(parent, field)
        loose = _precedence(child) < needed <= _precedence(before)
        moved = "\n" in inner and getattr(syntax.info(child).source, "node", None) is not before
        parts += [_between(written, at, _start(before)), f"({inner})" if loose or moved else inner]
        at = _end(before)
    source = "".join([*parts, _between(written, at, _end(old))])
    if isinstance(node, ast.Attribute) and not source.endswith(node.attr):  # `__x` was mangled.
        return None
    return source


def _is_one_expression(source: str) -> bool:
    try:
        ast.parse(source, mode="eval")
    except SyntaxError:
        return False
    return True


def _start(node: Any) -> tuple[int, int]:
    if decorators := getattr(node, "decorator_list", None):
        return decorators[0].lineno, node.col_offset
    return node.lineno, node.col_offset


def _end(node: Any) -> tuple[int, int]:
    return node.end_lineno, node.end_col_offset


def _between(
    written: syntax.SourceText, start: tuple[int, int], end: tuple[int, int], dedent: bool = True
) -> str:
    raw = [line.encode() for line in written.lines[start[0] - 1 : end[0]]]
    raw[-1] = raw[-1][: end[1]]
    raw[0] = raw[0][start[1] :]
    first, *rest = (line.decode() for line in raw)
    if dedent:
        rest = [line[min(written.margin, len(line) - len(line.lstrip())) :] for line in rest]
    return "\n".join([first, *rest])
