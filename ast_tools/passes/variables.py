"""This module analyses the scopes and the liveness of variables, for macro expansion.

The liveness is conservative, because plain Python may raise, make closures or call `locals()`.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from ast_tools.compiler import ir
from ast_tools.compiler.ir import syntax

_SCOPES = (*syntax.FUNCTIONS, ast.ClassDef)
REFLECTIVE_BUILTINS = frozenset(("locals", "vars", "eval", "exec", "breakpoint"))


def walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield a node and its descendants, without entering functions and classes."""
    pending = [node]
    while pending:
        yield (part := pending.pop())
        if not isinstance(part, _SCOPES):
            pending += reversed(list(ast.iter_child_nodes(part)))


def has_yield(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Yield | ast.YieldFrom) for part in walk_scope(node))


def identifiers(tree: ast.AST) -> tuple[set[str], set[str]]:
    """Return every name in a tree, and the subset that it binds anywhere."""
    read: set[str] = set()
    bound: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        for field in ("name", "asname", "arg", "rest"):
            if isinstance(name := getattr(node, field, None), str):
                bound.add(name.partition(".")[0])
    return read | bound, bound


def first_free(prefix: str, is_taken: Callable[[str], bool], bare: bool = True) -> str:
    """Return the first of `prefix` (only if `bare`), `prefix0`, `prefix1`, ... that is free."""
    counted = (f"{prefix}{count}" for count in itertools.count())
    return next(itertools.filterfalse(is_taken, itertools.chain([prefix] if bare else [], counted)))


class _Remainder(NamedTuple):
    """A summary of what a function does outside the statements that will be replaced."""

    read: set[str]
    bound: set[str]
    is_generator: bool


class Variables:
    """The variables of one module, class or function."""

    shadowing: frozenset[str]  # the names that shadow globals in this scope
    inherited: frozenset[str]  # the names that shadow globals in a function defined here

    def __init__(self, scope: Any, outer: Variables | None = None) -> None:
        self.scope = scope
        self.marked: set[ast.AST] = set()  # the statements that are about to be replaced
        inherited = outer.inherited if outer else frozenset()
        if isinstance(scope, syntax.FUNCTIONS):
            self.shadowing = self.inherited = inherited | syntax.scope_names(scope)
        else:
            # Methods cannot see what their class binds, and what a module binds is in `env`.
            own = (name for part in scope.body for name in syntax.assigned_names(part))
            self.shadowing, self.inherited = inherited | frozenset(own if outer else ()), inherited

    def live(self, names: Iterable[str]) -> set[str]:
        """Return the `names` that may be read outside the body of a loop that assigns them."""
        if not isinstance(self.scope, syntax.FUNCTIONS) or self._live_names & REFLECTIVE_BUILTINS:
            return set(names)
        return self._live_names.intersection(names)

    def preserve_scope(self, old: ast.stmt, new: ir.Block) -> ir.Block:
        """Return the statements that must follow `new` when it replaces `old`.

        If `old` held a variable's only assignment, the variable must stay local. If it held the
        only `yield`, the function must stay a generator.
        """
        if not isinstance(self.scope, syntax.FUNCTIONS):
            return ()
        rest, leaves = self._remainder, [leaf for s in ir.walk(new) for leaf in s.leaves]
        lost = self.live(syntax.assigned_names(old)) & (rest.read | syntax.names_read(*leaves))
        lost -= rest.bound | {name for leaf in leaves for name in syntax.assigned_names(leaf)}
        kept: list[ir.Statement] = [
            ir.Simple(ast.parse(f"{name}: object").body[0], trailing="# local, but never assigned")
            for name in sorted(lost)
        ]
        if has_yield(old) and not rest.is_generator and not any(map(has_yield, leaves)):
            stays = ir.Simple(ast.Expr(ast.Yield()), trailing="# still a generator")
            kept.append(ir.If(syntax.literal(False), (stays,)))
        return tuple(kept)

    @cached_property
    def _remainder(self) -> _Remainder:
        def blank_marked(node: ast.AST) -> ast.AST | None:
            return ast.Pass() if node in self.marked else None

        body = [syntax.rewrite(statement, blank_marked) for statement in self.scope.body]
        nodes = [node for statement in self.scope.body for node in walk_scope(statement)]
        bound = {name for statement in body for name in syntax.assigned_names(statement)}
        bound.update(*(n.names for n in nodes if isinstance(n, ast.Global | ast.Nonlocal)))
        bound.update(n.arg for n in ast.walk(self.scope.args) if isinstance(n, ast.arg))
        return _Remainder(syntax.names_read(*body), bound, any(map(has_yield, body)))

    @cached_property
    def _live_names(self) -> set[str]:
        found: set[str] = set()
        pending: list[tuple[ast.AST, frozenset[str]]] = [(s, frozenset()) for s in self.scope.body]
        while pending:
            node, assigned = pending.pop()
            if isinstance(node, (*_SCOPES, ast.GeneratorExp)):  # This code may run at any time.
                found |= syntax.names_read(node)
                found.update(*(n.names for n in ast.walk(node) if isinstance(n, ast.Nonlocal)))
                continue
            if isinstance(node, ast.Global | ast.Nonlocal):
                found.update(node.names)
            read = node.target if isinstance(node, ast.AugAssign) else node
            if isinstance(read, ast.Name) and read.id not in assigned:
                if read is not node or not isinstance(read.ctx, ast.Store):
                    found.add(read.id)
            looping = isinstance(node, ast.For | ast.AsyncFor)
            body = set(vars(node)["body"]) if looping else set()
            inside = (
                assigned.union(syntax.assigned_names(vars(node)["target"])) if looping else assigned
            )
            pending += [(c, inside if c in body else assigned) for c in ast.iter_child_nodes(node)]
        return found
