"""From the finished IR to the text of its functions."""

from __future__ import annotations

import ast
import builtins
import importlib
from collections.abc import Iterator
from dataclasses import replace

from ast_tools import ir, syntax
from ast_tools.backend import printer
from ast_tools.rewritten import Rewritten

INDENT = "    "
WIDTH = 100
Lines = Iterator[tuple[str, int]]  # each with the user's line that it came from, or 0


def emit(function: ir.Function) -> Rewritten:
    blocks = [*(definition.body for definition in function.definitions), function.body]
    scope = Scope(function, blocks)
    decorator = scope.unused("native")
    headers = [(d.name, ", ".join(d.parameters), d.line) for d in function.definitions]
    headers.append((_entry_name(function), _parameters(function.node.args), function.span.line))
    lines: list[tuple[str, int]] = []
    for (name, parameters, line), block in zip(headers, blocks, strict=True):
        lines += [("", line)] * (2 if lines else 0) + [(f"@{decorator}", line)]
        lines += _logical(f"def {name}({parameters}):", "", line)
        lines += statements(scope.bind(block), INDENT)
    origins: list[int] = []
    for _, line in lines:
        origins.append(line or origins[-1])
    return Rewritten(
        body="".join(text + "\n" for text, _ in lines),
        origins=tuple(origins),
        entry=headers[-1][0],
        decorator=decorator,
        bindings=scope.bindings,
        taken=frozenset(scope.taken),
        notes=function.notes,
        schedule=function.schedule,
    )


def _entry_name(function: ir.Function) -> str:
    return function.node.name if function.node.name.isidentifier() else "anonymous"


def _parameters(spec: ast.arguments) -> str:
    names = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    if spec.vararg or spec.kwonlyargs:
        names.append("*" + (spec.vararg.arg if spec.vararg else ""))
    return ", ".join(names + [parameter.arg for parameter in spec.kwonlyargs])


class Scope:
    """Gives a name to each global that rewrites refer to, clear of the user's own."""

    def __init__(self, function: ir.Function, blocks: list[ir.Block]) -> None:
        names = [n for block in blocks for n in ir.nodes(block) if isinstance(n, ast.Name)]
        defined = {function.node.name, *(definition.name for definition in function.definitions)}
        self.locals = {node.id for node in names if syntax.is_local(node)} | {*function.parameters}
        self.globals = {
            node.id: syntax.bound_to(node)
            for node in names
            if not syntax.is_local(node) and not hasattr(node, "generated")
        }
        self.taken = self.locals | defined | {*self.globals}

    @property
    def bindings(self) -> dict[str, object]:
        return {
            name: value
            for name, value in self.globals.items()
            if getattr(builtins, name, syntax.UNBOUND) is not value
        }

    def unused(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def name_for(self, value: object, preferred: str) -> str:
        if isinstance(value, syntax.Import):
            module = importlib.import_module(value.module)
            value = getattr(module, value.name) if value.name else module
        for name, known in self.globals.items():
            if known is value and name not in self.locals and (name == preferred or "_" in name):
                return name
        name = self.unused(preferred)
        self.globals[name] = value
        return name

    def bind(self, block: ir.Block) -> ir.Block:
        def named(node: ast.AST) -> ast.AST | None:
            if isinstance(node, ast.Name) and hasattr(node, "generated"):
                return syntax.noted(node, id=self.name_for(syntax.bound_to(node), node.id))
            return None

        return ir.rewrite(ir.transform(block, _spelt_out), named)


def _spelt_out(statement: ir.Statement) -> list[ir.Statement]:
    if not isinstance(statement, ir.Loop):
        return [statement]
    iterable = syntax.call(syntax.expression("range"), *statement.written_bounds)
    each = ir.Each(statement.target, iterable, body=statement.body, orelse=statement.orelse)
    return [
        replace(each, line=statement.line, comments=statement.comments, trailing=statement.trailing)
    ]


def statements(block: ir.Block, indent: str) -> Lines:
    """The lines of a block that `Scope.bind` has prepared."""
    if not block:
        yield indent + "pass", 0
    for at, statement in enumerate(block):
        blank = at == 0
        for comment in statement.comments:
            if comment or not blank:
                yield (indent + comment if comment else ""), statement.line
            blank = not comment
        yield from _statement(statement, indent)


def _statement(statement: ir.Statement, indent: str, keyword: str = "if") -> Lines:
    def head(text: str) -> Lines:
        return _logical(text, indent, statement.line, statement.trailing)

    if isinstance(statement, ir.Simple):
        yield from head(printer.text(statement.node))
        return
    if isinstance(statement, ir.Each):
        target = printer.text(statement.target)
        yield from head(f"for {target} in {printer.text(statement.iterable, printer.TEST)}:")
    else:
        assert isinstance(statement, ir.If | ir.While), statement
        keyword = keyword if isinstance(statement, ir.If) else "while"
        yield from head(f"{keyword} {_condition(statement.test, indent)}:")
    yield from statements(statement.body, indent + INDENT)
    orelse = statement.orelse
    chained = isinstance(statement, ir.If) and len(orelse) == 1 and isinstance(orelse[0], ir.If)
    if chained and not orelse[0].comments:
        yield from _statement(orelse[0], indent, "elif")
    elif orelse:
        yield indent + "else:", statement.line
        yield from statements(orelse, indent + INDENT)


def _condition(test: ast.expr, indent: str) -> str:
    text = printer.text(test, printer.TEST)
    if len(indent + text) < WIDTH - 4 or "\n" in text or not isinstance(test, ast.BoolOp):
        return text
    word = "or" if isinstance(test.op, ast.Or) else "and"
    terms = f"\n{INDENT}{word} ".join(printer.text(term, printer.NOT) for term in test.values)
    return f"(\n{INDENT}{terms}\n)"


def _logical(text: str, indent: str, line: int, trailing: str = "") -> Lines:
    written = "\n" in text or printer.STRING_BREAK in text
    if not written and len(indent + text) > WIDTH:
        text = _wrapped(text, WIDTH - len(indent))
    rows = [indent + row if row else "" for row in text.split("\n")]
    rows[-1] += f"  {trailing}" if trailing else ""
    physical = "\n".join(rows).replace(printer.STRING_BREAK, "\n").split("\n")
    for offset, row in enumerate(physical):
        yield row, line and line + offset * written


def _wrapped(text: str, width: int) -> str:
    """Break a long line inside its last pair of round brackets, at the commas if need be."""
    close = len(text.rstrip(":")) - 1
    if text[close] != ")" or "'" in text or '"' in text:
        return text
    depth, cuts = 0, [close]
    for at in range(close, -1, -1):
        depth += (text[at] in ")]}") - (text[at] in "([{")
        if depth == 0 or (depth == 1 and text[at] == ","):
            cuts.insert(0, at)
        if depth == 0:
            break
    rows = [text[cuts[0] + 1 : close]]
    if len(INDENT + rows[0]) > width and len(cuts) > 2:
        items = [text[a + 1 : b].strip() for a, b in zip(cuts, cuts[1:], strict=False)]
        rows = [item + "," for item in items if item]
    return "\n".join([text[: cuts[0] + 1], *(INDENT + row for row in rows), text[close:]])
