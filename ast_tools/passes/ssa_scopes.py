"""This module resolves the names of a function for `ssa`, and refuses what cannot be flattened."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import libcst as cst
from libcst import metadata

from ast_tools.errors import UnsupportedError
from ast_tools.passes import diagnostics, trees, variables

Place = tuple[str, str]  # an attribute of a variable: `name.attr` is `("name", "attr")`

_LOOP = "a loop", "Expand it first with loop_unroll(), and use no `break` or nested `continue`."
_MOVE = "Move it to a function that calls this one."
_REFUSED: dict[type, tuple[str, str]] = {
    cst.For: _LOOP,
    cst.While: _LOOP,
    cst.Try: ("`try`", _MOVE),
    cst.TryStar: ("`try`", _MOVE),
    cst.With: ("`with`", _MOVE),
    cst.Raise: ("`raise`", "Write an `assert`."),
    cst.Match: ("`match`", "Write `if` and `elif`."),
    cst.Del: ("`del`", _MOVE),
    cst.Yield: ("`yield`", _MOVE),
    cst.Await: ("`await`", _MOVE),
    cst.NamedExpr: ("`:=`", "Assign it in a statement of its own."),
    cst.ClassDef: ("a class", "Define it outside the function."),
    cst.TypeAlias: ("`type`", "Define it outside the function."),
}
# These builtins have finished with a generator or a `key` function by the time they return.
_CONSUMERS = frozenset("all any dict frozenset list max min set sorted sum tuple".split())


def target_parts(statement: Any) -> Iterator[Any]:
    """Yield the nodes on the left of an assignment, in the order in which they are assigned."""
    if isinstance(statement, cst.Assign):
        for target in statement.targets:
            yield from trees.walk(target)
    elif isinstance(statement, cst.AnnAssign | cst.AugAssign):
        yield from trees.walk(statement.target)


class ScopeAnalysis:
    """The scopes and variables of one function, and the attributes (`places`) that it writes."""

    def __init__(self, module: cst.Module) -> None:
        wrapper = metadata.MetadataWrapper(module)
        self.module = wrapper.module
        self.function = cst.ensure_type(self.module.body[0], cst.FunctionDef)
        self.scopes: Any = wrapper.resolve(metadata.ScopeProvider)
        self.parents: Any = wrapper.resolve(metadata.ParentNodeProvider)
        self.positions = wrapper.resolve(metadata.PositionProvider)
        self.contexts = wrapper.resolve(metadata.ExpressionContextProvider)
        self.scope = self.scopes[self.function.body]
        self.identifiers = variables.identifiers(ast.parse(self.module.code))[0]
        self.bindings: dict[str, list[Any]] = defaultdict(list)
        for assignment in self.scope.assignments:
            self.bindings[assignment.name].append(assignment.node)
        parameters = filter(self.is_parameter, trees.walk(self.function.params))
        self.parameters = [p.name.value for p in parameters]
        nodes = list(trees.walk(self.function.body))
        self.names = {node for node in nodes if self.is_variable(node)}
        stores = [n for n in nodes if self.is_stored(n) and self.scopes.get(n) is self.scope]
        places = set(filter(None, map(self.place_of, stores)))
        self.places = {place for place in places if self.is_one_object(place[0])}
        for node in nodes:
            self.check(node)

    def is_parameter(self, node: cst.CSTNode) -> bool:
        return isinstance(node, cst.Param) and self.scopes.get(node.name) is self.scope

    def is_variable(self, node: cst.CSTNode) -> bool:
        """Return whether a node names a variable of this function or of an outer scope."""
        if not isinstance(node, cst.Name) or node not in self.scopes:
            return False
        return not any(node.value in scope.assignments for scope in self.inner_scopes(node))

    def inner_scopes(self, node: cst.CSTNode) -> Iterator[Any]:
        scope = self.scopes[node]
        while scope is not self.scope:
            yield scope
            scope = scope.parent

    def is_stored(self, node: cst.CSTNode) -> bool:
        return self.contexts.get(node) is metadata.ExpressionContext.STORE

    def place_of(self, node: cst.CSTNode) -> Place | None:
        if isinstance(node, cst.Attribute) and node.value in self.names:
            return cst.ensure_type(node.value, cst.Name).value, node.attr.value
        return None

    def is_one_object(self, name: str) -> bool:
        """Return whether a name, once assigned, refers to the same object on every path."""
        stores = [node for node in self.names if node.value == name and self.is_stored(node)]
        if not stores:
            return True
        in_branch = any(isinstance(node, cst.If) for node in self.ancestors(stores[0]))
        return len(self.bindings.get(name, ())) == 1 and not in_branch

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while (node := self.parents[node]) is not self.function:
            yield node

    def start(self, node: cst.CSTNode) -> tuple[int, int]:
        return self.positions[node].start.line, self.positions[node].start.column

    def is_deferred(self, node: cst.CSTNode) -> bool:
        """Return whether a closure or a generator may evaluate `node` after its statement ends."""
        for scope in self.inner_scopes(node):
            if isinstance(scope.node, cst.FunctionDef | cst.Lambda | cst.GeneratorExp):
                holder = self.parents[scope.node]
                callee = self.parents[holder].func if isinstance(holder, cst.Arg) else None
                name = getattr(callee, "value", None) if isinstance(callee, cst.Name) else None
                if name not in _CONSUMERS or name in self.bindings:
                    return True
        return False

    def may_be_skipped(self, node: cst.CSTNode) -> bool:
        """Return whether the statement that contains `node` may run without evaluating it."""
        for parent in self.ancestors(node):
            if isinstance(parent, cst.IfExp | cst.Assert) and node is not parent.test:
                return True
            if isinstance(parent, cst.BooleanOperation) and node is parent.right:
                return True
            if isinstance(parent, cst.Comparison) and node in parent.comparisons[1:]:
                return True
            if self.scopes.get(node, self.scope) is not self.scope:
                return True
            node = parent
        return False

    def is_recursion(self, node: cst.CSTNode) -> bool:
        callee, name = getattr(node, "func", None), self.function.name.value
        if self.parameters[:1] in (["self"], ["cls"]):
            return callee is not None and self.place_of(callee) == (self.parameters[0], name)
        return callee in self.names and getattr(callee, "value", None) == name

    def may_alias(self, node: cst.CSTNode, place: Place) -> bool:
        """Return whether `node` could reach the attribute by any spelling but `name.attr`."""
        if isinstance(node, cst.Attribute):
            return node.attr.value == place[1] and self.place_of(node) != place
        if node not in self.names or getattr(node, "value", None) not in (place[0], "super"):
            return False
        parent = self.parents[node]
        if not isinstance(parent, cst.Attribute):
            return True
        is_called = getattr(self.parents[parent], "func", None) is parent
        return is_called and parent.attr.value != place[1]

    def check(self, node: Any) -> None:
        scope = self.scopes.get(node)
        if scope is self.scope or isinstance(node, cst.NamedExpr | cst.ClassDef):
            if type(node) in _REFUSED:
                raise self.refusal(node, *_REFUSED[type(node)])
        elif isinstance(node, cst.Global | cst.Nonlocal):
            raise self.refusal(node, "this declaration in an inner function", "Return the value.")
        if isinstance(node, cst.FormattedStringExpression) and node.equal:
            raise self.refusal(node, "`{name=}`, which prints a name", "Write `name={name!r}`.")
        assigned = set()
        for part in target_parts(node):  # as in `i, a[i] = pair`
            key = part.value if part in self.names else self.place_of(part)
            if key and self.is_stored(part):
                assigned.add(key)
            elif key in assigned:
                what = "a target that reads an earlier one"
                raise self.refusal(part, what, "Assign them in turn.")
        if node in self.names:
            self.check_variable(node)

    def check_variable(self, node: cst.Name) -> None:
        bindings = self.bindings.get(node.value, ())
        if len(bindings) > 1 and not all(isinstance(n, cst.Name | cst.Param) for n in bindings):
            what = f"`{node.value}`, which a `def` or an `import` shares with another binding"
            raise self.refusal(node, what, "Give each a name of its own.")
        parent = self.parents[node]
        is_builtin_call = not bindings and getattr(parent, "func", None) is node
        is_reflective = is_builtin_call and node.value in variables.REFLECTIVE_BUILTINS
        if is_reflective and not (node.value == "vars" and parent.args):
            raise self.refusal(node, f"`{node.value}`, which finds variables by name", _MOVE)
        if not self.is_deferred(node):
            return
        if any(self.place_of(parent) == p or self.may_alias(node, p) for p in self.places):
            what = f"a closure over `{node.value}`, whose attributes are written"
            raise self.refusal(node, what, "Read what it needs into a variable first.")
        if any(self.is_assigned_after(binding, node) for binding in bindings):
            what = f"a closure over `{node.value}`, which is assigned later"
            raise self.refusal(node, what, "Pass it as an argument, or as a default.")

    def is_assigned_after(self, binding: cst.CSTNode, read: cst.CSTNode) -> bool:
        if not isinstance(binding, cst.Name):
            return False
        statement = next(
            n for n in self.ancestors(binding) if isinstance(n, cst.BaseSmallStatement)
        )
        end = self.positions[statement].end
        return (end.line, end.column) > self.start(read)

    def refusal(self, node: cst.CSTNode, what: str, remedy: str, cause: str = "") -> Exception:
        span = diagnostics.span_in(self.module, node)
        return UnsupportedError(f"ssa cannot flatten {what}", span, cause, remedy)
