"""This package holds tree transformers to build passes from."""

from ast_tools.transformers import if_inliner, loop_unroller, node_tracker, normalizers
from ast_tools.transformers.node_replacer import NodeReplacer
from ast_tools.transformers.renamer import Renamer
from ast_tools.transformers.symbol_replacer import SymbolReplacer

__all__ = [
    "NodeReplacer",
    "Renamer",
    "SymbolReplacer",
    "if_inliner",
    "loop_unroller",
    "node_tracker",
    "normalizers",
]
