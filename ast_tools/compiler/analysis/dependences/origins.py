"""Alias and escape analysis: which variables may share an array, and who else may reach it.

An array that the function allocated cannot overlap those that it was given. One that also never
escapes is known only to the function's own variables, so it may live on the stack, and no store
through an object or a list can change it. The analysis ignores the order of statements.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import filterfalse
from weakref import WeakKeyDictionary

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import library, objects
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import NONE, Type

_FOREIGN = "<foreign>"  # memory that the function did not allocate, or a view that is not followed
_STORED = "<held>"  # whatever has been put into any list, dictionary, object or closure
_RESHAPING = ("ravel", "reshape", "transpose")
_HOLDERS = (ast.List, ast.Set, ast.Dict, ast.Yield, *syntax.COMPREHENSIONS)
_CACHE: WeakKeyDictionary[ir.Function, _Origins] = WeakKeyDictionary()


def is_allocated_here(function: ir.Function, node: ast.AST | None) -> bool:
    """Whether it is always an array allocated here, a plain view of one, or a list of new ones."""
    return node is not None and _FOREIGN not in _origins(function).earlier_holders(node)


def are_distinct(function: ir.Function, one: ast.AST | None, other: ast.AST | None) -> bool:
    """Whether the two values certainly refer to different memory."""
    if one is None or other is None:
        return False
    origins = _origins(function)
    if (
        isinstance(one, ast.Name)
        and isinstance(other, ast.Name)
        and is_allocated_here(function, one)
    ):
        if one.id != other.id and other.id in origins.swapped_with(one.id):
            return True
    return not origins.earlier_holders(one) & origins.earlier_holders(other)


def outlives(function: ir.Function, node: ast.AST, live: Iterable[str]) -> bool:
    """Whether the value's memory may be seen by the caller, or through a variable in `live`."""
    origins = _origins(function)
    own = origins.earlier_holders(node)
    return any(own & origins.reach(name) for name in (_STORED, *live))


def aliases(function: ir.Function, name: str) -> set[str]:
    """Return the variables that may hold this variable's array or a view of it, itself included."""
    origins = _origins(function)
    return {name} | {x for x in flow.assigned(function.body) if name in origins.reach(x)}


def escapes(function: ir.Function, name: str, returning: bool = True) -> bool:
    """Whether anything but the function's own variables may ever hold this variable's array.

    That is a container, an object, an exception, Python, or a callee that may keep it. Without
    `returning`, the function's result does not count.
    """
    return _escapes(function, name, returning, ())


def is_private(function: ir.Function, node: ast.AST) -> bool:
    """Whether it is an array that only the function's own variables can reach while it runs."""
    # Nothing is known about a variable that a rewrite has yet to add.
    if not syntax.names_read(node) <= flow.assigned(function.body):
        return False
    behind = _origins(function).earlier_holders(node)
    return _FOREIGN not in behind and not any(escapes(function, x, False) for x in behind)


def _escapes(
    function: ir.Function, name: str, returning: bool, callers: tuple[ir.Function, ...]
) -> bool:
    origins = _origins(function)
    if function in callers or name in origins.reach(_STORED):
        return True

    def shares(node: ast.AST) -> bool:
        return name in origins.earlier_holders(node)

    for node in ir.nodes(function.body):
        if any(map(shares, _exposed_by(node, returning))):
            return True
        if isinstance(node, ast.Call) and (passed := list(filter(shares, _operands(node)))):
            if _may_retain(function, node, passed, (*callers, function)):
                return True
    return False


def _exposed_by(node: ast.AST, returning: bool) -> Iterator[ast.AST]:
    """Yield the values that a node, other than a call, hands to code that is not analysed."""
    if isinstance(node, ast.Return):
        yield from filter(None, [node.value] if returning else [])
    elif isinstance(node, ast.Assert):
        yield from filter(None, [node.msg])
    elif isinstance(node, ast.Raise) or isinstance(node, ast.stmt) and "body" in node._fields:
        yield from (part for part in syntax.walk(node) if isinstance(part, ast.Name))
    elif isinstance(node, ast.BinOp | ast.Compare | ast.Subscript | ast.AugAssign):
        # The operators of an object may run any code.
        parts = list(syntax.children(node))
        if any((type_ := syntax.type_of(x)) and type_.kind == "other" for x in parts):
            yield from parts


def _may_retain(
    function: ir.Function, call: ast.Call, passed: list[ast.AST], callers: tuple[ir.Function, ...]
) -> bool:
    """Whether the callee may keep one of the `passed` operands, other than in its result."""
    callee = syntax.bound_to(call.func)
    if isinstance(callee, syntax.Import) or objects.is_dufunc(callee):
        return False
    if effect := library.of_call(call):
        return effect.state == "output"  # `print` hands its arguments to Python.
    resolved = ir.resolve_call(function, call)
    if resolved is None or resolved.callee is None:
        return True
    return any(
        _escapes(resolved.callee, parameter, False, callers)
        for parameter, argument in resolved.passed.items()
        if argument in passed
    )


def _origins(function: ir.Function) -> _Origins:
    if function not in _CACHE:
        graph = _Origins()
        graph.note_function(function)
        _CACHE[function] = graph
    return _CACHE[function]


@ir.cache_per_statement
def _mentions_list(statement: ir.Statement) -> bool:
    types = (syntax.type_of(node) for leaf in statement.leaves for node in syntax.walk(leaf))
    return any(x and x.kind == "list" for x in types) or any(
        map(_mentions_list, statement.children)
    )


@ir.cache_per_statement
def _own_graph(statement: ir.Statement) -> _Origins:
    """Return a statement's part of the graph, if it mentions no list that could be fresh."""
    graph = _Origins()
    graph.note_statement(statement)
    graph.merge(map(_own_graph, statement.children))
    return graph


class _Origins:
    """A flow-insensitive graph from each variable to those whose memory it may be assigned."""

    def __init__(self) -> None:
        self.assigned_from: dict[str, set[str]] = defaultdict(set)
        self.swaps: list[set[str]] = []
        self.fresh_lists: set[str] = set()  # the lists in which each member is a new array

    def note_function(self, function: ir.Function) -> None:
        self.assigned_from[_STORED].add(_FOREIGN)
        for name in flow.upward_exposed(function.body):
            if not _starts_as_none(function, name):
                self.assigned_from[name].add(_FOREIGN)
        with_lists = list(filter(_mentions_list, function.body))
        self.merge(map(_own_graph, filterfalse(_mentions_list, function.body)))
        if with_lists:
            self.fresh_lists, fillers = self.lists_of_new_arrays(function)
            for statement in ir.walk(with_lists):
                self.note_statement(statement, fillers)

    def note_statement(self, statement: ir.Statement, skipped: Collection[ast.AST] = ()) -> None:
        for leaf in (leaf for leaf in statement.leaves if leaf not in skipped):
            self.note_assignments(leaf)
            self.note_escapes(leaf)
        if isinstance(statement, ir.ForEach):
            self.assigned_from[_STORED] |= self.sources(statement.iterable)

    def merge(self, parts: Iterable[_Origins]) -> None:
        for part in parts:
            self.swaps += part.swaps
            for name, sources in part.assigned_from.items():
                if sources:
                    self.assigned_from[name] |= sources

    def lists_of_new_arrays(self, function: ir.Function) -> tuple[set[str], set[ast.AST]]:
        """Return the lists that are only filled, indexed, measured or returned.

        The second result holds the statements that fill them.
        """
        fillers: dict[ast.AST, ast.Name] = {}
        harmless: set[ast.AST] = set()
        for node in ir.nodes(function.body):
            if owner := self.filled_by(node):
                fillers[node] = owner
            elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
                harmless.update([] if isinstance(node.slice, ast.Slice) else [node.value])
            elif isinstance(node, ast.Call) and syntax.is_call_to(node, len):
                harmless.update(node.args)
            elif isinstance(node, ast.Return) and node.value:
                harmless.update(getattr(node.value, "elts", [node.value]))
        if any(isinstance(node, syntax.FUNCTIONS) for node in ir.nodes(function.body)):
            return set(), set()
        harmless.update(fillers.values())
        mentions = (node for node in ir.nodes(function.body) if isinstance(node, ast.Name))
        shared = {node.id for node in mentions if node not in harmless} | {*function.parameters}
        owners = {name.id for name in fillers.values()} - shared
        return owners, {node for node, name in fillers.items() if name.id in owners}

    def filled_by(self, node: ast.AST) -> ast.Name | None:
        """Return the list that this statement builds from new arrays, or appends a new array to."""
        value = getattr(node, "value", None)
        if isinstance(node, ast.Assign) and len(node.targets) == 1:
            owner: ast.AST = node.targets[0]
            if isinstance(value, ast.Call) and objects.is_container_class(
                syntax.bound_to(value.func)
            ):
                value = value.args[0] if value.args else ast.List([])
            items = [value.elt] if isinstance(value, ast.ListComp) else getattr(value, "elts", None)
        elif isinstance(node, ast.Expr) and isinstance(value, ast.Call):
            owner = getattr(value.func, "value", node)
            items = value.args if getattr(value.func, "attr", "") == "append" else None
        else:
            return None
        type_ = syntax.type_of(owner)
        if not (isinstance(owner, ast.Name) and type_ and type_.kind == "list") or items is None:
            return None
        allocations = all(isinstance(item, ast.Call) and not self.sources(item) for item in items)
        parts = (part for item in syntax.children(value or node) for part in syntax.walk(item))
        plain = not any(isinstance(part, ast.NamedExpr) or _may_keep(part) for part in parts)
        return owner if type_.element.kind == "array" and allocations and plain else None

    def swapped_with(self, name: str) -> set[str]:
        """Return the variables that only trade new arrays with this one, as in `u, v = v, u`."""
        group = {name}
        while more := {x for swap in self.swaps if swap & group for x in swap} - group:
            group |= more
        return set() if any(self.assigned_from[member] for member in group) else group

    def earlier_holders(self, node: ast.AST) -> set[str]:
        """Return every variable that may have held the value's memory."""
        return self.reach(*self.sources(node))

    def reach(self, *names: str) -> set[str]:
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self.assigned_from[name]
                pending += [other for swap in self.swaps if name in swap for other in swap]
        return found

    def note_assignments(self, leaf: ast.AST) -> None:
        followed: list[str] = []
        if isinstance(leaf, ast.Assign):
            pairs = [
                pair for target in leaf.targets for pair in syntax.pair_targets(target, leaf.value)
            ]
            sides = [
                [x.id for x in side if isinstance(x, ast.Name)] for side in zip(*pairs, strict=True)
            ]
            # A swap, such as `u, v = v, u`, has the same distinct names on both sides.
            if len(pairs) == len({*sides[0]}) == len(sides[1]) and {*sides[0]} == {*sides[1]}:
                self.swaps.append({*sides[0]})
                return
            for target, value in pairs:
                if isinstance(target, ast.Name | ast.Tuple | ast.List):
                    names = [*syntax.assigned_names(target)]
                    followed += names
                    for name in names:
                        self.assigned_from[name] |= self.sources(value)
                        if len(leaf.targets) > 1 or len(names) > 1:  # They may share one array.
                            self.assigned_from[name] |= {*syntax.assigned_names(leaf)} - {name}
        unfollowed = [*flow.rebound_names(leaf)]
        for name in followed:
            unfollowed.remove(name)
        for name in unfollowed:
            self.assigned_from[name].add(_STORED)
        if unfollowed:
            self.assigned_from[_STORED] |= self.sources_of_all(syntax.children(leaf))
            self.assigned_from[_STORED].update(syntax.assigned_names(leaf))

    def note_escapes(self, leaf: ast.AST) -> None:
        for node in syntax.walk(leaf):
            if isinstance(node, syntax.FUNCTIONS):
                for name in (part.id for part in syntax.walk(node) if isinstance(part, ast.Name)):
                    self.assigned_from[_STORED].add(name)
                    self.assigned_from[name].add(_STORED)
            elif isinstance(node, ast.Call):
                parts = _operands(node)
                keeps = syntax.is_local(node.func) or any(map(_may_be_container, [node, *parts]))
                if keeps and not syntax.is_call_to(node, len):
                    self.assigned_from[_STORED] |= self.sources_of_all(parts)
            elif isinstance(node, ast.Assign | ast.AugAssign):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                if any(map(_stores_reference, targets)) or _may_be_container(node.value):
                    self.assigned_from[_STORED] |= self.sources(node.value)
                    self.assigned_from[_STORED].update(*map(syntax.assigned_names, targets))
            elif isinstance(node, _HOLDERS):
                self.assigned_from[_STORED] |= self.sources_of_all(syntax.children(node))
            elif isinstance(node, ast.Attribute) and node.attr in ("ctypes", "data"):
                self.assigned_from[_STORED] |= self.sources(node.value)

    def sources_of_all(self, nodes: Iterable[ast.AST]) -> set[str]:
        return {name for node in nodes for name in self.sources(node)}

    def sources(self, node: ast.AST) -> set[str]:
        """Return the variables whose memory the value may share: none if it is new or immutable."""
        type_ = syntax.type_of(node)
        is_plain_data = isinstance(node, ast.expr) and type_ and type_.is_immutable
        if type(node) is ast.Constant or is_plain_data:
            return set()
        stored = {_STORED} if type_ and _is_container(type_) else set()
        if syntax.is_bound(node):
            return {_FOREIGN}
        if isinstance(node, ast.Name):
            return {node.id} if node.id in self.fresh_lists else {node.id} | stored
        if isinstance(node, ast.Call):
            return self.result_sources(node) | stored
        if isinstance(node, ast.BinOp | ast.Compare) and type_ and type_.kind == "array":
            return set()
        if isinstance(node, ast.Subscript | ast.Attribute):
            return self.sources(node.value) | stored
        if isinstance(node, ast.IfExp):
            return self.sources_of_all([node.body, node.orelse])
        return self.sources_of_all(syntax.children(node)) | stored

    def result_sources(self, call: ast.Call) -> set[str]:
        operands = _operands(call)
        is_method = len(operands) > len(call.args) + len(call.keywords)
        shared = self.sources_of_all(operands)
        if library.of_call(call) is None:
            return {*shared, _STORED}
        if library.returns_new_memory(call):
            return set()
        reshapes = is_method and getattr(call.func, "attr", "") in _RESHAPING
        viewed = any(not (type_ := syntax.type_of(x)) or not type_.is_immutable for x in operands)
        return {*shared, _FOREIGN} if viewed and not reshapes else shared


def _starts_as_none(function: ir.Function, name: str) -> bool:
    """Whether the variable is None on entry: its type allows None, but nothing assigns it None."""
    if NONE not in (function.types or {}).get(name, ()):
        return False
    named = (x for x in ir.nodes(function.body) if isinstance(x, ast.Name) and x.id == name)
    stored = (syntax.type_of(x) for x in named if not isinstance(x.ctx, ast.Load))
    return all(type_ not in (None, NONE) for type_ in stored)


def _may_keep(node: ast.AST) -> bool:
    """Whether the node is a call that could store an array somewhere."""
    if not isinstance(node, ast.Call):
        return False
    if isinstance(node.func, ast.Attribute) and not syntax.is_bound(node.func):
        return _may_be_container(node.func.value)
    effect = library.of_function(syntax.bound_to(node.func), node)
    return effect is None or bool(effect.writes) and any(map(_may_be_container, _operands(node)))


def _operands(call: ast.Call) -> list[ast.AST]:
    is_method = isinstance(call.func, ast.Attribute) and not syntax.is_bound(call.func)
    owner = [call.func.value] if is_method and isinstance(call.func, ast.Attribute) else []
    return [*owner, *call.args, *(keyword.value for keyword in call.keywords)]


def _is_container(type_: Type) -> bool:
    """Whether an array or a list can be stored in a value of this type."""
    type_ = objects.strip_optional(type_)
    if type_.kind == "tuple":
        return any(map(_is_container, type_.items))
    return not (type_.kind in ("array", "sync") or type_.element.is_immutable)


def _may_be_container(node: ast.AST) -> bool:
    type_ = syntax.type_of(node)
    if type_ is None:  # An untyped literal such as `[a]` is left to `note_escapes`.
        plain = isinstance(node, ast.Constant | ast.List | ast.ListComp | ast.Tuple)
        return not (plain or syntax.is_bound(node))
    return _is_container(type_)


def _stores_reference(target: ast.expr) -> bool:
    if isinstance(target, ast.Subscript | ast.Attribute):
        return _may_be_container(target.value)
    if isinstance(target, ast.Tuple | ast.List):
        return any(map(_stores_reference, target.elts))
    return _may_be_container(target)
