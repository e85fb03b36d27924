"""What a `@numba.stencil` object was made from."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core import ir
from numba.stencils.stencil import StencilFunc


def definition(value: object) -> tuple[FunctionType, dict[str, Any], dict[str, Any]] | None:
    """The kernel, the outer values that it reads, and the options. None if it is no stencil.

    The decorator translates the kernel at once, so the outer values are those of that moment.
    """
    if not isinstance(value, StencilFunc):
        return None
    frozen = {
        statement.value.name: statement.value.value
        for block in value.kernel_ir.blocks.values()
        for statement in block.find_insts(ir.Assign)
        if isinstance(statement.value, ir.Global | ir.FreeVar)
    }
    return value.kernel_ir.func_id.func, frozen, dict(value.options)
