"""This package holds visitors that collect names and nodes from a tree."""

from ast_tools.visitors import node_finder
from ast_tools.visitors.collectors import (
    NameCollector,
    TargetCollector,
    UsedNames,
    collect_names,
    collect_targets,
    used_names,
)

__all__ = [
    "NameCollector",
    "TargetCollector",
    "UsedNames",
    "collect_names",
    "collect_targets",
    "node_finder",
    "used_names",
]
