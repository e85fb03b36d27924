"""`Partials` collects the code that gives each part of a map its own results, and merges them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.combinators import Combinator
from ast_tools.compiler.ir.types import INT64, Type, array_type

Pair = tuple[str, str]  # a variable, and the name that a later part's value has in a merge
TRUE, FALSE = syntax.literal(True), syntax.literal(False)


class Partials:
    """The code that the lowerings of a map's combinators add, and their edits to its body."""

    def __init__(self, nest: Nest, names: Names, loops: list[ir.Loop]) -> None:
        self.function, self.effects, self.names = nest.function, nest.effects, names
        self.root, self.innermost, self.body = loops[0], loops[-1], loops[-1].body
        self.part, self.parts, self.tiles = (
            syntax.name(names.new(wanted), INT64) for wanted in ("part", "parts", "tiles")
        )
        self.code: list[ir.Partial] = []
        self.before: list[ir.Statement] = []  # runs before the map, once `parts` has its value
        self.array_sizes: list[ast.expr] = []  # of the arrays that each part keeps until the merge
        # These are the edits that `instrument_body` makes.
        self.redirected: dict[ast.AST, ast.expr] = {}  # elements to read from another array
        self.replacements: dict[ir.Statement, ir.Block] = {}
        self._leaders: dict[ir.Statement, list[ir.Statement]] = {}
        self._followers: dict[ir.Statement, list[ir.Statement]] = {}

    def insert_before(self, statement: ir.Statement, new: ir.Statement) -> None:
        self._leaders.setdefault(statement, []).extend(ir.clone((new,)))

    def insert_after(self, statements: Iterable[ir.Statement], *new: ir.Statement) -> None:
        """Insert after each statement. For a `for`, insert after it has assigned its variable."""
        for statement in statements:
            self._followers.setdefault(statement, []).extend(ir.clone(new))

    def instrument_body(
        self, change: Callable[[ir.Statement], ir.Statement] = lambda statement: statement
    ) -> ir.Block:
        """Return the body with all the edits, and with `change` applied from the outside in."""

        def visit(block: ir.Block) -> ir.Block:
            result: list[ir.Statement] = []
            for old in block:
                new, after = change(old), self._followers.get(old, [])
                new = ir.map_blocks(old, visit) if new is old else new
                if isinstance(new, ir.For) and after:
                    new, after = replace(new, body=(*after, *new.body)), []
                result += self._leaders.get(old, [])
                is_replaced = old in self.replacements
                result += map(replace, self.replacements[old]) if is_replaced else [new]
                result += after
            return tuple(result)

        def redirect(node: ast.AST) -> ast.AST | None:
            array = self.redirected.get(node)
            return syntax.copy_with(node, value=syntax.clone(array)) if array else None

        body = (*self._followers.get(self.innermost, []), *visit(self.body))
        return ir.rewrite(body, redirect) if self.redirected else body

    def pair(self, name: str) -> Pair:
        return name, self.names.new(f"{name}_part")

    def new_pair(self, wanted: str) -> Pair:
        return self.pair(self.names.new(wanted))

    def new_private(self, wanted: str, type_: Type | None) -> ast.Name:
        """Return a new variable for an array or a list that nothing else can overlap."""
        name = self.names.new(wanted)
        self.function = replace(self.function, private=self.function.private | {name})
        return syntax.name(name, type_)

    def new_table(self, wanted: str, item: Type, first: ast.expr) -> tuple[ast.Name, ir.Statement]:
        """Return a new variable with an item for each part, and the statement that fills it."""
        if item.is_number:
            type_, text = array_type(item, 1), "np.full(n, v)"
        else:
            type_, text = Type("list", f"list({item.name})", items=(item,)), "[v] * n"
        table = self.new_private(wanted, type_)
        filled = syntax.expression(text, n=self.parts, v=first)
        return table, ir.assign(table, syntax.copy_with(filled, type=type_))

    def record_combinator(self, item: Combinator) -> None:
        place = self.root.place
        self.function = self.function.record(decisions.Combined(place, item.name, item.explanation))
        if item.regroups:
            self.function = self.function.record(decisions.Regrouped(place, item.name, "threads"))

    def record_allocation(self, description: str) -> None:
        self.function = self.function.record(decisions.Allocated(self.root.place, description))
