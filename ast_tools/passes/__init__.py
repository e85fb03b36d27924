"""Rewriting Python into plain Python, with passes that you can write yourself. Loads no Numba."""

from ast_tools.passes.applying import apply_ast_passes, apply_cst_passes, apply_passes
from ast_tools.passes.base import PASS_ARGS_T, Pass
from ast_tools.passes.debugging import debug
from ast_tools.passes.standard import if_inline, loop_unroll, remove_asserts

__all__ = [
    "PASS_ARGS_T",
    "Pass",
    "apply_ast_passes",
    "apply_cst_passes",
    "apply_passes",
    "debug",
    "if_inline",
    "loop_unroll",
    "remove_asserts",
]
