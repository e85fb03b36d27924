"""This module expands macros in source text, for the passes `loop_unroll` and `if_inline`.

It shares the expansion with the native decorators: each statement that uses a macro is lowered to
the loop IR, expanded there, and written back over its own lines. The outermost statements are
expanded first, since an inner macro may read the index of an outer loop.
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
from ast_tools.passes import trees
from ast_tools.passes.variables import Variables, identifiers, walk_scope
from ast_tools.stack import SymbolTable

FILE = "<tree>"  # Errors name this file until `apply_passes` moves them to the user's line.
_MACROS = (markers.unroll, markers.unroll_by, markers.inline)
_LIMIT = limits.MAX_EXPANDED_STATEMENTS


@dataclass(frozen=True)
class _Use:
    """One statement whose header calls a macro."""

    statement: ast.For | ast.If  # for an `elif`, the `if` that starts its chain
    call: ast.expr
    variables: Variables
    enclosing: frozenset[str]  # the targets of the enclosing loops
    ended_block: Sequence[ast.stmt]  # the block that `statement` ends, or () if it is not last


def expand_macros(tree: Any, env: SymbolTable, wanted: Sequence[object]) -> Any:
    """Expand the `wanted` macros. A value that has no literal gets a name in `env.locals`."""
    text = trees.text_of(tree)
    while (new := _Round(text, env, wanted).run()) is not None:
        text = new
    return trees.parse_like(tree, text)


class _Round:
    """One round of expansion, which handles the outermost statements that use a macro."""

    def __init__(self, text: str, env: SymbolTable, wanted: Sequence[object]) -> None:
        self.env, self.wanted = env, wanted
        self.module, self.lines = ast.parse(text), text.split("\n")
        parsing.attach_locations(self.module, FILE, self.lines)
        self.taken, self.rebound = identifiers(self.module)
        self.named: dict[int, tuple[str, object]] = {}

    def run(self) -> str | None:
        """Return the expanded text, or None if no macro is left."""
        uses = list(self.find_uses(self.module, Variables(self.module), frozenset()))
        if not uses:
            return None
        rows: list[str] = []
        vanished: set[ast.stmt] = set()
        next_row = size = 0
        for use in uses:
            node = use.statement
            last = parsing.last_line(node, self.lines, node.col_offset + 1)
            block = self.expand_use(use, self.lines[:last])
            size += copies.count_statements(block)
            summary = "loop_unroll cannot expand these loops"
            copies.require_room(size, _LIMIT, summary, syntax.span_of(use.call))
            rows += self.lines[next_row : node.lineno - 1]
            if not block:
                vanished.add(node)
            needs_pass = use.ended_block and vanished.issuperset(use.ended_block)
            if block or needs_pass:
                rows += self.format_block(block, node)
            next_row = last
        return "\n".join(rows + self.lines[next_row:])

    def lookup(self, name: str) -> Any:
        return self.env[name] if name in self.env else vars(builtins)[name]

    def find_uses(
        self, node: Any, variables: Variables, enclosing: frozenset[str]
    ) -> Iterator[_Use]:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            variables, enclosing = Variables(node, variables), frozenset()
        if isinstance(node, ast.For | ast.AsyncFor):
            enclosing |= set(syntax.assigned_names(node.target))
        for _, block in ast.iter_fields(node):
            children = block if isinstance(block, list) else []
            for child in children:
                if call := self.find_macro_call(child, variables):
                    ended_block = children if child is children[-1] else ()
                    variables.marked.add(child)
                    yield _Use(child, call, variables, enclosing, ended_block)
                elif isinstance(child, ast.stmt | ast.excepthandler | ast.match_case):
                    yield from self.find_uses(child, variables, enclosing)

    def find_macro_call(self, node: Any, variables: Variables) -> ast.expr | None:
        """Return the call of a wanted macro in a statement's header, or in one of its `elif`s."""
        if self.resolve_macro(node, variables) in self.wanted:
            return node.iter if isinstance(node, ast.For) else node.test
        if isinstance(node, ast.If) and node.orelse:
            if node.orelse[0].col_offset == node.col_offset:
                return self.find_macro_call(node.orelse[0], variables)
        return None

    def resolve_macro(self, node: ast.AST, variables: Variables) -> object:
        """Return the macro that a header calls, or None. Bind the callee's name only to a macro."""
        call = node.iter if isinstance(node, ast.For) else None
        call = node.test if isinstance(node, ast.If) else call
        if not isinstance(call, ast.Call):
            return None
        parsing.resolve(call.func, variables.shadowing, self.lookup)
        callee = syntax.bound_to(call.func)
        fits_header = (callee is markers.inline) == isinstance(node, ast.If)
        if fits_header and any(callee is macro for macro in _MACROS):
            return callee
        for part in ast.walk(call.func):
            syntax.annotate(part, bound=syntax.UNBOUND)
        return None

    def expand_use(self, use: _Use, lines: Sequence[str]) -> ir.Block:
        node, variables = use.statement, use.variables
        for inner in walk_scope(node):
            self.resolve_macro(inner, variables)
        parsing.resolve(use.call, variables.shadowing, self.lookup)
        block = ir.label_loops(parsing.parse_block([node], lines, node.lineno))
        # `global` and `nonlocal` apply to the whole function and must precede each use: hoist them.
        declared = [n for n in walk_scope(node) if isinstance(n, ast.Global | ast.Nonlocal)]
        if declared:
            block = ir.rewrite(block, lambda part: ast.Pass() if part in declared else None)
        (old,) = block
        if isinstance(old, ir.If):
            branch = next(s for s in ir.walk(block) if use.call in s.leaves)
            assert isinstance(branch, ir.If)
            (condition,) = expand.arguments_of(use.call, markers.inline)
            new = ir.replace_statements(block, [branch], expand.select_arm(branch, condition))
        else:
            assert isinstance(old, ir.ForEach)
            live = variables.live(syntax.assigned_names(old.target)) | use.enclosing
            new = self.unroll(old, live)
        return (*map(ir.Simple, declared), *new, *variables.preserve_scope(node, new))

    def unroll(self, each: ir.ForEach, live: set[str]) -> ir.Block:
        loop, names = expand.mark_unrolling(each), Names(self.taken)
        assert isinstance(loop, ir.Loop | ir.ForEach) and loop.unrolled
        if not (factor := loop.unrolled.factor):
            return expand.unroll_fully(loop, live, names, limit=_LIMIT)[0]
        copies.check_size(loop, factor, f"unroll_by cannot unroll loop `{loop.name}`", _LIMIT)
        iterable = expand.arguments_of(each.iterable, markers.unroll_by)[0]
        if isinstance(loop, ir.Loop) and not copies.needs_assignment(loop, loop.target, live):
            return ir.inherit_comments(each, _batch_range(loop, iterable, factor, names))
        return ir.inherit_comments(
            each, _batch_items(replace(each, iterable=iterable), factor, names)
        )

    def format_block(self, block: ir.Block, node: ast.For | ast.If) -> list[str]:
        lines = self.lines[node.lineno - 1 : node.end_lineno]
        margin = lines[0][: node.col_offset]
        inner = self.lines[node.body[0].lineno - 1][: node.body[0].col_offset]
        indent = inner[len(margin) :] if inner.isspace() else "\t" if "\t" in margin else "    "
        # The user's own long lines stay as they are.
        width = max(functions.Writer.width, *(len(line.expandtabs(4)) + 8 for line in lines))
        rows = functions.Writer(indent, width).block(
            functions.resolve_names(block, self.name_for), margin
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


def _batch_range(loop: ir.Loop, call: ast.expr, factor: int, names: Names) -> ir.Block:
    """Unroll a loop over a range. The `range` call stays, to check and evaluate its bounds once."""
    temporary = syntax.name(names.new(f"{loop.name}_range"))
    bounds: dict[str, Any] = {
        role: ast.Attribute(temporary, role, ast.Load())
        for role, bound in zip(("start", "stop", "step"), loop.bounds, strict=True)
        if syntax.integer_of(bound) is None or any(syntax.is_bound(n) for n in ast.walk(bound))
    }
    if not loop.stride:
        bounds["step"] = ast.Attribute(temporary, "step", ast.Load())
    plain = replace(loop, **bounds)
    bodies = copies.copy_body(
        plain.body, plain.target, batches.copy_indices(plain, factor), names, False
    )
    loops, _ = batches.build_range_loops(plain, factor, sum(bodies, ()), names)
    return (ir.assign(temporary, call), *loops) if bounds else loops


def _batch_items(loop: ir.ForEach, factor: int, names: Names) -> ir.Block:
    """Unroll a loop over any iterable, drawing each item only when its copy of the body runs."""
    before: ir.Block = ()
    items = loop.iterable
    # Python forbids `:=` in the iterable of a generator expression.
    if any(isinstance(node, ast.NamedExpr) for node in ast.walk(items)):
        temporary = syntax.name(names.new(f"{loop.name}_source"))
        before, items = (ir.assign(temporary, items),), temporary
    # Wrap the items in a generator, which unlike some iterators has `__iter__` and stays exhausted.
    item = syntax.name("item")
    source = ast.GeneratorExp(item, [ast.comprehension(syntax.as_store(item), items, [], 0)])
    setup, loops = batches.unroll_iterator(loop, factor, source, names)
    assert isinstance(loops, ir.ForEach)
    # A `break` must release the iterator, as the original loop did, so that its cleanup runs.
    release = ir.from_template("items = None", items=loops.iterable)
    return (*before, setup, loops, *([release] if copies.has_break(loop.body) else []))
