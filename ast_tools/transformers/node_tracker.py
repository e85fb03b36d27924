"""This module holds transformers that record which new nodes came from which old ones."""

from __future__ import annotations

import functools
import types
from typing import Any

import libcst as cst
from libcst.matchers import MatcherDecoratableTransformer

from ast_tools.utils import BiMap

__all__ = ["NodeTrackingMatcherTransformer", "NodeTrackingTransformer", "with_tracking"]


class NodeTrackingTransformer(cst.CSTTransformer):
    """A transformer that records what becomes of each node."""

    @functools.cached_property
    def node_tracking_table(self) -> BiMap:
        """The map from each visited node to its replacements. A removed node has no entry."""
        return BiMap()

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        result = super().on_leave(original_node, updated_node)
        for new in result if isinstance(result, cst.FlattenSentinel) else [result]:
            if isinstance(new, cst.CSTNode):
                self.node_tracking_table[original_node] = new
        return result

    def trace_origins(self, earlier: BiMap | NodeTrackingTransformer) -> BiMap:
        """Map the input nodes of an earlier transformer to the output nodes of this one."""
        if isinstance(earlier, NodeTrackingTransformer):
            earlier = earlier.node_tracking_table
        table = BiMap()
        for origin, between in earlier.items():
            for node in between:
                for new in self.node_tracking_table.get(node, ()):
                    table[origin] = new
        return table


class NodeTrackingMatcherTransformer(NodeTrackingTransformer, MatcherDecoratableTransformer):
    """A `NodeTrackingTransformer` that can use LibCST's matcher decorators."""


def with_tracking(cls: type[cst.CSTTransformer]) -> Any:
    """Return a subclass of `cls` that tracks nodes as `NodeTrackingTransformer` does."""
    if issubclass(cls, NodeTrackingTransformer):
        return cls
    # The tracker must come first, to see what the class's own `on_leave` gives.
    bases = (NodeTrackingTransformer, *([] if cls is cst.CSTTransformer else [cls]))
    members = {
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
        "__doc__": cls.__doc__,
    }
    return types.new_class(cls.__name__, bases, exec_body=lambda body: body.update(members))
