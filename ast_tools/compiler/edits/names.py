"""This module creates fresh variable names, and finds loops by name."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.ir import syntax
from ast_tools.errors import UnsupportedError


class Names:
    """A supply of readable variable names that clash with none in `taken`."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)

    @classmethod
    def anywhere(cls, function: ir.Function) -> Names:
        defined = (definition.name for definition in function.definitions)
        return cls({*function.names, *function.private, *defined, *_names_in_block(function.body)})

    @classmethod
    def at(cls, function: ir.Function, *statements: ir.Statement) -> Names:
        """Return a supply for code that replaces `statements`. Other nests' names may be reused."""
        around = function.ancestors(statements[0])
        nodes = (node for s in around for leaf in s.leaves for node in syntax.walk(leaf))
        headers = {node.id for node in nodes if isinstance(node, ast.Name)}
        marks = [s.mapped for s in around if isinstance(s, ir.Loop) and s.mapped]
        headers |= {name for mark in marks for name in (mark.part, mark.parts, mark.tiles)}
        live = flow.live_after(function, statements[-1])
        return cls(function.names | function.private | headers | live | _names_in_block(statements))

    def new(self, wanted: str) -> str:
        stem = wanted.lstrip("_") or "unused"
        name, number = stem, 1
        while name in self.taken:
            number += 1
            name = f"{stem}{number}" if stem[-1].isalpha() else f"{stem}_{number}"
        self.taken.add(name)
        return name


def _names_in_block(block: Iterable[ir.Statement]) -> set[str]:
    return set().union(*map(_names_in, block))


@ir.cache_per_statement
def _names_in(statement: ir.Statement) -> set[str]:
    return set().union(*map(_identifiers, statement.leaves), *map(_names_in, statement.children))


@syntax.cache_per_tree
def _identifiers(leaf: ast.AST) -> set[str]:
    return {node.id for node in syntax.walk(leaf) if isinstance(node, ast.Name)}


def has_name(loop: ir.Statement, name: str) -> bool:
    return isinstance(loop, ir.For) and name in loop.labels + loop.aliases


def loops_named(function: ir.Function, name: str) -> list[ir.For]:
    return [x for x in ir.loops(function.body) if name in x.labels or name in x.aliases]


def find_loops(function: ir.Function, name: str, step: object) -> list[ir.For]:
    """Return every loop called `name`, outermost first. Refuse `step` if there is none."""
    if found := loops_named(function, name):
        return found
    every = ir.loops(function.body)
    shown = ", ".join(
        f"`{name}`" for name in dict.fromkeys(unique_name(function, x) for x in every)
    )
    raise UnsupportedError(
        f"{step} names a loop `{name}`, and `{function.node.name}` has none",
        function.span,
        f"Its loops are {shown}." if every else "It has no `for` loop.",
        'Name a loop by its variable, and the second of that name as "i#2".',
    )


def unique_name(function: ir.Function, loop: ir.For) -> str:
    """Return the shortest name that matches this loop and its copies, and no other loop."""
    rivals = [other for other in ir.loops(function.body) if other.labels != loop.labels]
    unique = (label for label in loop.labels if not any(has_name(r, label) for r in rivals))
    return next(unique, loop.name)


def split_label(label: str, suffix: str) -> str:
    """Name a loop that is split from another: "i#2" and "outer" give "i_outer#2"."""
    stem, mark, number = label.partition("#")
    return f"{stem}_{suffix}{mark}{number}"


def split_labels(loop: ir.For, suffix: str) -> tuple[str, ...]:
    return tuple(split_label(label, suffix) for label in loop.labels)
