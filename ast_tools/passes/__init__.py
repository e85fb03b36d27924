"""This package rewrites Python into plain Python, with our passes or yours. It loads no Numba."""

from ast_tools.passes.base import PASS_ARGS_T, Pass
from ast_tools.passes.bool_to_bit import bool_to_bit
from ast_tools.passes.debug import debug
from ast_tools.passes.if_inline import if_inline
from ast_tools.passes.if_to_phi import if_to_phi
from ast_tools.passes.loop_unroll import loop_unroll
from ast_tools.passes.remove_asserts import remove_asserts
from ast_tools.passes.ssa import ssa
from ast_tools.passes.util import apply_ast_passes, apply_cst_passes, apply_passes

__all__ = [
    "PASS_ARGS_T",
    "Pass",
    "apply_ast_passes",
    "apply_cst_passes",
    "apply_passes",
    "bool_to_bit",
    "debug",
    "if_inline",
    "if_to_phi",
    "loop_unroll",
    "remove_asserts",
    "ssa",
]

# Each pass shadows the submodule of the same name, so `passes.ssa` is the class. The submodules are
# loaded already, so no later import undoes that. This loop makes `passes.ssa.ssa` work as well.
for _pass in (bool_to_bit, debug, if_inline, if_to_phi, loop_unroll, remove_asserts, ssa):
    setattr(_pass, _pass.__name__, _pass)
