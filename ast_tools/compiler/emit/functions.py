"""This module prints a lowered function, and the functions outlined from it, as Python source."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.emit import printer
from ast_tools.compiler.emit.rewritten import Rewritten
from ast_tools.compiler.emit.wrapping import wrap_line
from ast_tools.compiler.ir import syntax

Lines = Iterator[tuple[str, int]]  # each line of text, with the user's line that it came from, or 0


def emit(function: ir.Function) -> Rewritten:
    blocks = [*(definition.body for definition in function.definitions), function.body]
    scope, writer = Scope(function, blocks), Writer()
    decorator = scope.fresh_name("native")
    headers = [(d.name, ", ".join(d.parameters), d.line) for d in function.definitions]
    headers.append((_entry_name(function), _signature(function.node.args), function.span.line))
    lines: list[tuple[str, int]] = []
    on_demand = {definition.name for definition in function.definitions if definition.is_on_demand}
    for (name, parameters, line), block in zip(headers, blocks, strict=True):
        if lines:
            lines += [("", line), ("", line)]
        lines.append((f"@{decorator}", line))
        if name in on_demand:
            marker = syntax.bound_to(syntax.runtime("scalars.on_demand"))
            lines.append((f"@{scope.name_for(marker, 'on_demand')}", line))
        lines += writer.write_rows(f"def {name}({parameters}):", "", line)
        lines += writer.block(resolve_names(block, scope.name_for), writer.indent)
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
        converted=function.converted,
        decisions=function.decisions,
        schedule=function.schedule,
    )


def _entry_name(function: ir.Function) -> str:
    return function.node.name if function.node.name.isidentifier() else "anonymous"


def _signature(spec: ast.arguments) -> str:
    names = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    if spec.vararg or spec.kwonlyargs:
        names.append("*" + (spec.vararg.arg if spec.vararg else ""))
    return ", ".join(names + [parameter.arg for parameter in spec.kwonlyargs])


class Scope:
    """A table that names the globals that rewrites refer to, avoiding the user's own names."""

    def __init__(self, function: ir.Function, blocks: list[ir.Block]) -> None:
        names = [n for block in blocks for n in ir.nodes(block) if isinstance(n, ast.Name)]
        defined = {function.node.name, *(definition.name for definition in function.definitions)}
        self.locals = {node.id for node in names if syntax.is_local(node)} | {*function.parameters}
        self.globals = {
            node.id: syntax.bound_to(node)
            for node in names
            if not syntax.is_local(node) and not syntax.info(node).generated
        }
        self.taken = self.locals | defined | {*self.globals}

    @property
    def bindings(self) -> dict[str, object]:
        return {
            name: value
            for name, value in self.globals.items()
            if getattr(builtins, name, syntax.UNBOUND) is not value
        }

    def fresh_name(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def name_for(self, value: object, preferred: str) -> str:
        if isinstance(value, syntax.Import):
            value = value.load()
        # A global with this value is reused, also under a name like `np_` from `fresh_name`.
        for name, known in self.globals.items():
            if known is value and name not in self.locals and (name == preferred or "_" in name):
                return name
        name = self.fresh_name(preferred)
        self.globals[name] = value
        return name


def resolve_names(block: ir.Block, name_for: Callable[[object, str], str]) -> ir.Block:
    """Prepare a block for `Writer`: expand loop bounds to `range`, and name generated globals."""

    def named(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Name) and syntax.info(node).generated:
            return syntax.copy_with(node, id=name_for(syntax.bound_to(node), node.id))
        return None

    return ir.rewrite(ir.transform(block, _expand_range), named)


def _expand_range(statement: ir.Statement) -> list[ir.Statement]:
    if not isinstance(statement, ir.Loop):
        return [statement]
    iterable = syntax.call(syntax.expression("range"), *statement.range_arguments)
    each = ir.ForEach(statement.target, iterable, body=statement.body, orelse=statement.orelse)
    return [
        replace(each, line=statement.line, comments=statement.comments, trailing=statement.trailing)
    ]


@dataclass(frozen=True)
class Writer:
    """A printer for the blocks that `resolve_names` has prepared."""

    indent: str = "    "
    width: int = 100

    def block(self, block: ir.Block, margin: str) -> Lines:
        if not block:
            yield margin + "pass", 0
        for at, statement in enumerate(block):
            blank = at == 0
            for comment in statement.comments:  # An empty comment stands for a blank line.
                if comment or not blank:
                    yield (margin + comment if comment else ""), statement.line
                blank = not comment
            yield from self.write_statement(statement, margin)

    def write_statement(self, statement: ir.Statement, margin: str, keyword: str = "if") -> Lines:
        if isinstance(statement, ir.Simple):
            text = printer.format_node(statement.node)
        elif isinstance(statement, ir.ForEach):
            iterable = printer.format_node(statement.iterable, printer.TEST)
            text = f"for {printer.format_node(statement.target)} in {iterable}:"
        else:
            assert isinstance(statement, ir.If | ir.While), statement
            keyword = keyword if isinstance(statement, ir.If) else "while"
            context = printer.YIELD if isinstance(statement.test, ast.NamedExpr) else printer.TEST
            text = f"{keyword} {printer.format_node(statement.test, context)}:"
        # A user's statement maps row by row to its lines. A generated one maps to a single line.
        written = syntax.info(statement.leaves[-1]).source
        last = written.node.end_lineno if written else 0
        yield from self.write_rows(text, margin, statement.line, last, statement.trailing)
        if isinstance(statement, ir.Simple):
            return
        yield from self.block(statement.body, margin + self.indent)
        orelse = statement.orelse
        chained = isinstance(statement, ir.If) and len(orelse) == 1 and isinstance(orelse[0], ir.If)
        if chained:
            comments = filter(None, orelse[0].comments)
            yield from ((margin + comment, orelse[0].line) for comment in comments)
            yield from self.write_statement(orelse[0], margin, "elif")
        elif orelse:
            yield margin + "else:", statement.line
            yield from self.block(orelse, margin + self.indent)

    def write_rows(
        self, text: str, margin: str, line: int, last: int = 0, trailing: str = ""
    ) -> Lines:
        """Yield the rows of one statement or header, from the user's lines `line` to `last`."""
        if "\n" in text or printer.STRING_BREAK in text:
            rows = text.split("\n")
        else:
            rows, last = wrap_line(text, self.width - len(margin.expandtabs(4)), self.indent), line
        beside, *below = trailing.split("\n")
        rows[-1] += f"  {beside}" if beside else ""
        text = "\n".join(margin + row if row else "" for row in rows + below)
        for offset, row in enumerate(text.replace(printer.STRING_BREAK, "\n").split("\n")):
            yield row, line and min(line + offset, max(line, last))
