"""These visitors collect names and assignment targets from a LibCST tree.

`NameCollector` and `UsedNames` need metadata, so they must run under a `MetadataWrapper`.
"""

from __future__ import annotations

from collections.abc import Iterable

import libcst as cst
from libcst.metadata import (
    ExpressionContext,
    ExpressionContextProvider,
    MetadataWrapper,
    ScopeProvider,
)

from ast_tools.passes.trees import to_module

_Contexts = ExpressionContext | Iterable[ExpressionContext]


class NameCollector(cst.CSTVisitor):
    """Collect in `names` the variables that occur in the contexts `ctx`, or in any by default."""

    METADATA_DEPENDENCIES = (ExpressionContextProvider,)

    def __init__(self, ctx: _Contexts = ()) -> None:
        self.ctx = {ctx} if isinstance(ctx, ExpressionContext) else set(ctx)
        self.names: set[str] = set()

    def visit_Arg(self, node: cst.Arg) -> bool:
        node.value.visit(self)  # Skip the keyword, which is not a variable.
        return False

    def visit_Name(self, node: cst.Name) -> None:
        context = self.get_metadata(ExpressionContextProvider, node, None)
        if context in (self.ctx or set(ExpressionContext)):
            self.names |= {node.value} - {"True", "False", "None"}


def collect_names(tree: cst.CSTNode, ctx: _Contexts = ()) -> set[str]:
    """Return the variables that occur in a tree in the contexts `ctx`, or in any by default."""
    MetadataWrapper(to_module(tree)).visit(collector := NameCollector(ctx))
    return collector.names


class TargetCollector(cst.CSTVisitor):
    """Collect in `targets` the targets of plain assignments that have the type `target_filter`."""

    def __init__(self, target_filter: type | tuple[type, ...] | None = None) -> None:
        self.target_filter = target_filter
        self.targets: list[cst.BaseAssignTargetExpression] = []

    def visit_AssignTarget(self, node: cst.AssignTarget) -> None:
        if isinstance(node.target, self.target_filter or object):
            self.targets.append(node.target)


def collect_targets(
    tree: cst.CSTNode, target_filter: type | tuple[type, ...] | None = None
) -> list[cst.BaseAssignTargetExpression]:
    """Return the targets of a tree's plain assignments, in order."""
    tree.visit(collector := TargetCollector(target_filter))
    return collector.targets


class UsedNames(cst.CSTVisitor):
    """Collect in `names` the names that a module binds."""

    METADATA_DEPENDENCIES = (ScopeProvider,)

    def __init__(self) -> None:
        self.names: set[str] = set()

    def visit_Module(self, node: cst.Module) -> bool:
        if scope := self.get_metadata(ScopeProvider, node):
            # `import a.b` is listed as both `a` and `a.b`.
            self.names |= {bound.name.partition(".")[0] for bound in scope.assignments}
        return False


def used_names(tree: cst.CSTNode) -> set[str]:
    """Return the names bound in a tree's outermost scope. For a `def`'s own, pass its `body`."""
    MetadataWrapper(to_module(tree)).visit(collector := UsedNames())
    return collector.names
