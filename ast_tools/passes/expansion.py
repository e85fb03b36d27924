"""Expanding macros in a text, with the code that expands them for the native decorators.

Each marked statement is lowered to the loop IR, expanded there, and written back over its own
lines. The outermost go first, since an inner macro may read an outer index.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ast_tools import limits, markers
from ast_tools.compiler import ir
from ast_tools.compiler.edits import copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.emit import functions
from ast_tools.compiler.frontend import parsing
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering.unrolling import batches
from ast_tools.compiler.normalize import expand
from ast_tools.passes.variables import Variables, identifiers, own_nodes
from ast_tools.stack import SymbolTable

FILE = "<tree>"  # where errors point, until `apply_passes` finds the user's line
_MACROS = (markers.unroll, markers.unroll_by, markers.inline)
_LIMIT = limits.MAX_EXPANDED_STATEMENTS


@dataclass(frozen=True)
class _Mark:
    statement: ast.For | ast.If  # for an `elif`, the `if` that starts its chain
    call: ast.expr
    variables: Variables
    enclosing: frozenset[str]  # the targets of the loops round it
    closes: Sequence[ast.stmt]  # the block that it ends, or nothing


def expanded(text: str, env: SymbolTable, wanted: Sequence[object]) -> str:
    """The text without these macros. A value that has no literal gets a name in `env.locals`."""
    while (new := _Round(text, env, wanted).run()) is not None:
        text = new
    return text


class _Round:
    """Expands the outermost marked statements."""

    def __init__(self, text: str, env: SymbolTable, wanted: Sequence[object]) -> None:
        self.env, self.wanted = env, wanted
        self.module, self.lines = ast.parse(text), text.split("\n")
        parsing.adopt(self.module, FILE, self.lines)
        self.taken, self.rebound = identifiers(self.module)
        self.named: dict[int, tuple[str, object]] = {}

    def run(self) -> str | None:
        marks = list(self.marks(self.module, Variables(self.module), frozenset()))
        if not marks:
            return None
        rows: list[str] = []
        vanished: set[ast.stmt] = set()
        done = made = 0
        for mark in marks:
            node = mark.statement
            last = parsing.last_line(node, self.lines, node.col_offset + 1)
            block = self.replacement(mark, self.lines[:last])
            made += copies.size(block)
            summary = "loop_unroll cannot expand these loops"
            copies.require_room(made, _LIMIT, summary, syntax.span_of(mark.call))
            rows += self.lines[done : node.lineno - 1]
            vanished.update([] if block else [node])
            if block or mark.closes and vanished.issuperset(mark.closes):  # which needs a `pass`
                rows += self.written(block, node)
            done = last
        return "\n".join(rows + self.lines[done:])

    def lookup(self, name: str) -> Any:
        return self.env[name] if name in self.env else vars(builtins)[name]

    def marks(self, node: Any, variables: Variables, enclosing: frozenset[str]) -> Iterator[_Mark]:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            variables, enclosing = Variables(node, variables), frozenset()
        if isinstance(node, ast.For | ast.AsyncFor):
            enclosing |= set(syntax.binds(node.target))
        for _, block in ast.iter_fields(node):
            children = block if isinstance(block, list) else []
            for child in children:
                if call := self.call_in(child, variables):
                    closes = children if child is children[-1] else ()
                    variables.marked.add(child)
                    yield _Mark(child, call, variables, enclosing, closes)
                elif isinstance(child, ast.stmt | ast.excepthandler | ast.match_case):
                    yield from self.marks(child, variables, enclosing)

    def call_in(self, node: Any, variables: Variables) -> ast.expr | None:
        """The call of a wanted macro in a statement's header, or in that of one of its `elif`s."""
        if self.macro_of(node, variables) in self.wanted:
            return node.iter if isinstance(node, ast.For) else node.test
        if isinstance(node, ast.If) and node.orelse:
            if node.orelse[0].col_offset == node.col_offset:
                return self.call_in(node.orelse[0], variables)
        return None

    def macro_of(self, node: ast.AST, variables: Variables) -> object:
        """Resolve a header's callee if it is a macro. Other names stay opaque, `range` too."""
        call = node.iter if isinstance(node, ast.For) else None
        call = node.test if isinstance(node, ast.If) else call
        if not isinstance(call, ast.Call):
            return None
        parsing.resolve(call.func, variables.hidden, self.lookup)
        callee = syntax.bound_to(call.func)
        fitting = (callee is markers.inline) == isinstance(node, ast.If)
        if fitting and any(callee is macro for macro in _MACROS):
            return callee
        for part in ast.walk(call.func):
            syntax.annotate(part, bound=syntax.UNBOUND)
        return None

    def replacement(self, mark: _Mark, lines: Sequence[str]) -> ir.Block:
        node, variables = mark.statement, mark.variables
        for inner in own_nodes(node):
            self.macro_of(inner, variables)
        parsing.resolve(mark.call, variables.hidden, self.lookup)
        block = parsing.named(parsing.lower([node], lines, node.lineno))
        # A declaration holds for the whole function, and must precede each use in the text.
        declared = [n for n in own_nodes(node) if isinstance(n, ast.Global | ast.Nonlocal)]
        if declared:
            block = ir.rewrite(block, lambda part: ast.Pass() if part in declared else None)
        (old,) = block
        if isinstance(old, ir.If):
            branch = next(s for s in ir.walk(block) if mark.call in s.leaves)
            assert isinstance(branch, ir.If)
            (condition,) = expand.arguments_of(mark.call, markers.inline)
            new = ir.replaced(block, [branch], expand.chosen(branch, condition))
        else:
            assert isinstance(old, ir.Each)
            live = variables.live(syntax.binds(old.target)) | mark.enclosing
            new = self.unrolled(old, live)
        return (*map(ir.Simple, declared), *new, *variables.keeping_scope(node, new))

    def unrolled(self, each: ir.Each, live: set[str]) -> ir.Block:
        loop, names = expand.marked(each), Names(self.taken)
        assert isinstance(loop, ir.Loop | ir.Each) and loop.unrolled
        if not (factor := loop.unrolled.factor):
            return expand.written_out(loop, live, names, limit=_LIMIT)[0]
        copies.check_size(loop, factor, f"unroll_by cannot unroll loop `{loop.name}`", _LIMIT)
        iterable = expand.arguments_of(each.iterable, markers.unroll_by)[0]
        if isinstance(loop, ir.Loop) and not copies.needs_assignment(loop, loop.target, live):
            return ir.in_place_of(each, _counted(loop, iterable, factor, names))
        return ir.in_place_of(each, _drawn(replace(each, iterable=iterable), factor, names))

    def written(self, block: ir.Block, node: ast.For | ast.If) -> list[str]:
        lines = self.lines[node.lineno - 1 : node.end_lineno]
        margin = lines[0][: node.col_offset]
        inner = self.lines[node.body[0].lineno - 1][: node.body[0].col_offset]
        indent = inner[len(margin) :] if inner.isspace() else "\t" if "\t" in margin else "    "
        # The user's own long lines stay as they are.
        width = max(functions.Writer.width, *(len(line.expandtabs(4)) + 8 for line in lines))
        rows = functions.Writer(indent, width).block(
            functions.with_names(block, self.name_for), margin
        )
        return [row for row, _ in rows]

    def name_for(self, value: object, preferred: str) -> str:
        if id(value) not in self.named:
            name = preferred
            usual = self.env.get(name, vars(builtins).get(name, syntax.UNBOUND))
            if usual is not value or name in self.rebound:
                name = Names({*self.taken, *self.env, *vars(builtins)}).new(preferred)
                self.env.locals[name] = value
            self.named[id(value)] = name, value
        return self.named[id(value)][0]


def _counted(loop: ir.Loop, call: ast.expr, factor: int, names: Names) -> ir.Block:
    """Batches over a range, which checks its own arguments and evaluates them once."""
    held = syntax.name(names.new(f"{loop.name}_range"))
    bounds: dict[str, Any] = {
        role: ast.Attribute(held, role, ast.Load())
        for role, bound in zip(("start", "stop", "step"), loop.bounds, strict=True)
        if syntax.integer_of(bound) is None or any(syntax.is_bound(n) for n in ast.walk(bound))
    }
    if not loop.stride:
        bounds["step"] = ast.Attribute(held, "step", ast.Load())
    plain = replace(loop, **bounds)
    bodies = copies.copies(plain.body, plain.target, batches.offsets(plain, factor), names, False)
    loops, _ = batches.counted(plain, factor, sum(bodies, ()), names)
    return (ir.assign(held, call), *loops) if bounds else loops


def _drawn(loop: ir.Each, factor: int, names: Names) -> ir.Block:
    before: ir.Block = ()
    items = loop.iterable
    if any(isinstance(node, ast.NamedExpr) for node in ast.walk(items)):  # not in a comprehension
        held = syntax.name(names.new(f"{loop.name}_source"))
        before, items = (ir.assign(held, items),), held
    # Unlike some iterators, a generator stays exhausted, and can be looped over again.
    item = syntax.name("item")
    source = ast.GeneratorExp(item, [ast.comprehension(syntax.stored(item), items, [], 0)])
    holding, loops = batches.drawn(loop, factor, source, names)
    assert isinstance(loops, ir.Each)
    # A loop that is left early lets go of its iterator, which may have cleaning up to do.
    release = ir.code("items = None", items=loops.iterable)
    return (*before, holding, loops, *([release] if copies.has_break(loop.body) else []))
