"""These functions find what compiled code does besides computing its result from its arguments."""

from __future__ import annotations

import re
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba import types
from numba.core.ccallback import CFunc
from numba.core.extending import _Intrinsic

from ast_tools.numba_api.internals import constant_type

# Numba links a function's callees into its module, so the module's text shows what they do too.
_SIGNS = {
    "it draws random numbers": r"call [^\n]*@numba_get_(np|py)_random_state\(",
    "it prints": r"call [^\n]*@PySys_(Write|Format)Stdout\(",
    "it runs Python code in an `objmode` block": r"@cached_objmode_dispatcher",
}


def find_effect(result: Any) -> str:
    """Describe one side effect of the code in one of Numba's own compile results, or return ""."""
    if isinstance(result.signature.return_type, types.Generator):
        return "it is a generator"
    if any(isinstance(kind, types.NumPyRandomGeneratorType) for kind in result.signature.args):
        return "it draws random numbers"
    text = result.library.get_llvm_str()
    return next((effect for effect, sign in _SIGNS.items() if re.search(sign, text)), "")


def is_foreign(value: object) -> bool:
    """Return whether this is code that is not compiled from Python, and so may do anything."""
    if isinstance(value, _Intrinsic):
        return not value.__module__.startswith(("numba.", "ast_tools."))
    is_pointer = callable(value) and isinstance(constant_type(value), types.ExternalFunctionPointer)
    return is_pointer or isinstance(
        value, CFunc | types.ExternalFunction | types.WrapperAddressProtocol
    )
