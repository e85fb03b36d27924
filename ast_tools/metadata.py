"""This module holds LibCST metadata providers that describe control flow."""

from __future__ import annotations

from typing import Any

import libcst as cst

from ast_tools.passes import precedence

__all__ = ["AlwaysReturnsProvider", "ConditionProvider", "IncrementalConditionProvider"]

_SEQUENCES = cst.Module | cst.BaseSuite | cst.SimpleStatementLine


class AlwaysReturnsProvider(cst.VisitorMetadataProvider[bool]):
    """Provide whether a statement or block returns on every path. Loops and `with` never count."""

    def on_leave(self, original_node: cst.CSTNode) -> None:
        self.set_metadata(original_node, self._compute(original_node))

    def _returns(self, node: Any) -> bool:
        return node is not None and self.get_metadata(type(self), node, False)

    def _compute(self, node: Any) -> bool:
        if isinstance(node, _SEQUENCES):
            return any(map(self._returns, node.body))
        if isinstance(node, cst.If):
            return self._returns(node.body) and self._returns(node.orelse)
        if isinstance(node, cst.Else | cst.ExceptHandler | cst.Finally | cst.MatchCase):
            return self._returns(node.body)
        if isinstance(node, cst.Try):
            normal = self._returns(node.body) or self._returns(node.orelse)
            return (
                self._returns(node.finalbody) or normal and all(map(self._returns, node.handlers))
            )
        if isinstance(node, cst.Match):
            last = node.cases[-1]
            is_default = isinstance(last.pattern, cst.MatchAs) and not last.pattern.pattern
            return is_default and not last.guard and all(map(self._returns, node.cases))
        return isinstance(node, cst.Return)


# The two providers share this base because LibCST's cache of dependencies leaks into subclasses.
class _Conditions(cst.VisitorMetadataProvider[tuple[cst.BaseExpression, ...]]):
    def __init__(self) -> None:
        super().__init__()
        self._tests: list[tuple[cst.BaseExpression, ...]] = [()]

    def on_visit(self, node: cst.CSTNode) -> bool:
        self.set_metadata(node, self._tests[-1])
        return True

    def visit_If_body(self, node: cst.If) -> None:
        self._tests.append((*self._tests[-1], node.test))

    def visit_If_orelse(self, node: cst.If) -> None:
        self._tests.append((*self._tests[-1], *self._else_conditions(node)))

    def leave_If_body(self, node: cst.If) -> None:
        self._tests.pop()

    leave_If_orelse = leave_If_body

    def _else_conditions(self, node: cst.If) -> list[cst.BaseExpression]:
        return [precedence.negate(node.test)]


class ConditionProvider(_Conditions):
    """Provide the `if` tests that a node runs under, outermost first, and negated under `else`."""


class IncrementalConditionProvider(_Conditions):
    """Like `ConditionProvider`, but an `else` omits the test if the `if`'s body always returns."""

    METADATA_DEPENDENCIES = (AlwaysReturnsProvider,)

    def _else_conditions(self, node: cst.If) -> list[cst.BaseExpression]:
        if self.get_metadata(AlwaysReturnsProvider, node.body):
            return []
        return super()._else_conditions(node)
