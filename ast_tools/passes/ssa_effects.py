"""This module decides which expressions `ssa` may speculate, and which it must guard.

A speculated expression runs on every path, so it must have no side effect, and must not rely on its
`if` to keep it from failing.
"""

from __future__ import annotations

import builtins
import dis
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

import libcst as cst
import numpy as np

from ast_tools.passes import trees
from ast_tools.passes.ssa_scopes import Place, ScopeAnalysis, target_parts

REACHED = "_ssa_reached"  # the stem of the variables that say whether a path is taken

_PURE = (abs, bool, isinstance, min, max, np.where, np.zeros_like, np.ones_like)
_DIVISIONS = (
    cst.Divide, cst.FloorDivide, cst.Modulo,
    cst.DivideAssign, cst.FloorDivideAssign, cst.ModuloAssign,
)  # fmt: skip
_PLAIN_OPERATIONS = ("LOAD_FAST", "LOAD_CONST", "LOAD_SMALL", "RESUME", "RETURN", "COMPARE_OP")
_EFFECTFUL_NAMES = frozenset(
    "input next print pop popitem popleft read readline send setdefault write".split()
)


def is_guard(node: cst.CSTNode) -> bool:
    """Return whether a node is one of the guards of `ssa`: `value if reached else _skipped`."""
    test = node.test if isinstance(node, cst.IfExp) else None
    return isinstance(test, cst.Name) and test.value.startswith(REACHED)


def find_effectful_call(root: cst.CSTNode) -> cst.Call | None:
    """Find a call whose name implies a side effect, such as `next(items)` or `stack.pop()`."""
    for call in (node for node in trees.walk(root) if isinstance(node, cst.Call)):
        name = call.func.attr if isinstance(call.func, cst.Attribute) else call.func
        if isinstance(name, cst.Name) and name.value in _EFFECTFUL_NAMES:
            return call
    return None


class Effects:
    """The side effects that the calls and augmented assignments of one function may have."""

    def __init__(self, analysis: ScopeAnalysis, env: Mapping[str, Any]) -> None:
        self.analysis, self.env = analysis, env
        nodes = [*trees.walk(analysis.function.body)]
        self.updates = [
            node
            for node in nodes
            if isinstance(node, cst.AugAssign)
            and analysis.scopes.get(node) is analysis.scope
            and not self.is_number(node.target)
        ]
        self.may_mutate = bool(self.updates) or any(map(self.is_opaque_call, nodes))

    def is_number(self, target: cst.CSTNode) -> bool:
        """Return whether `target` is a variable that is only assigned or updated with literals."""
        if not isinstance(target, cst.Name) or not self.analysis.bindings.get(target.value):
            return False
        parents = self.analysis.parents
        holders = (parents.get(binding) for binding in self.analysis.bindings[target.value])
        statements = (parents[n] if isinstance(n, cst.AssignTarget) else n for n in holders)
        return all(
            isinstance(node, cst.Assign | cst.AugAssign) and isinstance(node.value, cst.BaseNumber)
            for node in statements
        )

    def is_updated_after(self, name: str, statement: cst.CSTNode) -> bool:
        end = self.analysis.positions[statement].end.line
        later = (node.target for node in self.updates if self.analysis.start(node)[0] > end)
        return any(trees.text_of(target).strip() == name for target in later)

    def value_of(self, node: cst.CSTNode) -> Any:
        """Return the current value of an outer name or of a module's attribute, or else None."""
        if isinstance(node, cst.Attribute):
            module = self.value_of(node.value)
            return vars(module).get(node.attr.value) if isinstance(module, ModuleType) else None
        if isinstance(node, cst.Name) and node in self.analysis.names:
            if node.value not in self.analysis.bindings:
                return self.env.get(node.value, getattr(builtins, node.value, None))
        return None

    def is_opaque_call(self, node: cst.CSTNode) -> bool:
        """Return whether a node is a call that may have an effect, or read beyond its arguments."""
        if not isinstance(node, cst.Call):
            return False
        callee = self.value_of(node.func)
        if any(argument.keyword or argument.star for argument in node.args):
            return True
        if isinstance(callee, np.ufunc):
            return len(node.args) != callee.nin
        if isinstance(callee, FunctionType):  # A function of plain arithmetic is harmless.
            operations = dis.get_instructions(callee)
            return not all(
                op.opname.startswith(_PLAIN_OPERATIONS) or op.argrepr in ("+", "-", "*")
                for op in operations
            )
        if callee is min or callee is max:  # Given one argument, they may drain an iterator.
            return len(node.args) < 2
        return not any(callee is pure for pure in _PURE)

    def needs_guard(self, root: cst.CSTNode) -> bool:
        """Return whether code may have an effect, or fail on values that its `if` excludes."""
        unpacks = any(isinstance(node, cst.Tuple | cst.List) for node in target_parts(root))
        if unpacks and not isinstance(getattr(root, "value", None), cst.Tuple):
            return True
        for node in trees.walk(root):
            if isinstance(getattr(node, "operator", None), _DIVISIONS):
                divisor = node.value if isinstance(node, cst.AugAssign) else node.right
                if not (isinstance(divisor, cst.Integer | cst.Float) and divisor.evaluated_value):
                    return True
            if isinstance(node, cst.Subscript | cst.StarredElement | cst.CompFor):
                return True
            if self.is_opaque_call(node):
                return True
        return False

    def is_type_test(self, test: cst.CSTNode) -> bool:
        """Return whether a test checks a type or `None`, so that its branch may fail without it."""
        return any(
            isinstance(node, cst.Is | cst.IsNot)
            or isinstance(node, cst.Call)
            and self.value_of(node.func) in (isinstance, hasattr, callable)
            for node in trees.walk(test)
        )

    def may_observe(self, node: cst.CSTNode) -> bool:
        """Return whether a node may read a written attribute through a property or an alias."""
        if isinstance(node, cst.Attribute):
            is_written = self.analysis.place_of(node) in self.analysis.places
            return not is_written and self.value_of(node) is None
        return isinstance(node, cst.Subscript) or self.is_opaque_call(node)

    def always_writes(self, place: Place, statements: Sequence[Any]) -> bool:
        """Return whether every path through `statements` assigns `place` before it returns."""
        for node in statements:
            if isinstance(node, cst.If):
                other = node.orelse
                rest = trees.as_block(other.body).body if isinstance(other, cst.Else) else [other]
                branches = trees.as_block(node.body).body, rest if other else []
                after = statements[statements.index(node) + 1 :]
                if all(self.always_writes(place, branch) for branch in branches):
                    return True
                if any(isinstance(part, cst.Return) for part in trees.walk(node)):
                    return all(self.always_writes(place, [*own, *after]) for own in branches)
            for part in node.body if isinstance(node, cst.SimpleStatementLine) else ():
                if isinstance(part, cst.Return):
                    return False
                stores = filter(self.analysis.is_stored, target_parts(part))
                if place in map(self.analysis.place_of, stores):
                    return True
        return False

    def tested_parameters(self) -> list[str]:
        """Return the parameters that the first `if` tests elementwise, if an update precedes it.

        When one of them is an array, that earlier update must not happen in place.
        """
        before: list[Any] = []
        for node in trees.as_block(self.analysis.function.body).body:
            if isinstance(node, cst.If):
                break
            before += node.body if isinstance(node, cst.SimpleStatementLine) else ()
        if not isinstance(node, cst.If) or not any(part in self.updates for part in before):
            return []
        names = {*_elementwise_operands(node.test)}
        for part in reversed(before):
            stores = filter(self.analysis.is_stored, target_parts(part))
            stored = {store.value for store in stores if isinstance(store, cst.Name)} & names
            if stored and not isinstance(part, cst.AugAssign):
                names -= stored
            if stored and part.value:
                names.update(_elementwise_operands(part.value))
        return [name for name in self.analysis.parameters if name in names]


def _elementwise_operands(node: Any) -> Iterator[str]:
    """Yield the variables that an expression combines by elementwise operators alone."""
    if isinstance(node, cst.Name):
        yield node.value
    elif isinstance(node, cst.UnaryOperation):
        yield from _elementwise_operands(node.expression)
    elif isinstance(node, cst.BinaryOperation):
        if not isinstance(node.operator, cst.MatrixMultiply):
            yield from (*_elementwise_operands(node.left), *_elementwise_operands(node.right))
    elif isinstance(node, cst.Comparison):
        first = node.comparisons[0]
        if not isinstance(first.operator, cst.Is | cst.IsNot | cst.In | cst.NotIn):
            yield from (*_elementwise_operands(node.left), *_elementwise_operands(first.comparator))
