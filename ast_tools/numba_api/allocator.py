"""This module makes compiled code recycle the memory of its large arrays, and use huge pages.

Numba takes each array from `malloc`, which hands large blocks back to the system when they are
freed. A temporary in a time loop then arrives again in every step as pages of 4 KiB that fault one
by one, which can take ten times as long as the step's own work. So a freed block goes to a small
pool (`allocator.ll`), and a new block asks Linux for huge pages, as NumPy's do.

Every array that a library allocates, in its own code or in Numba's implementation of a NumPy
function, comes from one function of Numba's runtime. The library's calls of it are redirected, so
code that Numba compiles alone is unaffected.
"""

from __future__ import annotations

import functools
import mmap
import string
from pathlib import Path
from typing import Any

from llvmlite import binding

_NUMBAS, _OURS = "NRT_MemInfo_alloc_aligned", "ast_tools.allocate"
POOL_BYTES = 64 << 20  # This is as much as glibc may keep at the top of its heap.
_CONSTANTS = {
    "LEAST_BYTES": 32 << 10,  # `malloc` recycles smaller blocks well by itself.
    "HUGE_BYTES": 4 << 20,  # NumPy's threshold. A smaller block may hold no aligned huge page.
    "POOL_BYTES": POOL_BYTES,
    "POOL_BLOCKS": 32,
    "PAGE": mmap.PAGESIZE,
    "ADVICE": getattr(mmap, "MADV_HUGEPAGE", 0),  # Elsewhere than on Linux, 0 advises nothing.
    "DOMAIN": int.from_bytes(b"ast", "big"),  # This marks the blocks for `tracemalloc`.
}


def redirect_allocations(module: Any) -> None:
    """Redirect the allocations of an LLVM module that has none of the allocator's own code."""
    functions = {function.name: function for function in module.functions}
    if _NUMBAS in functions and _OURS not in functions:
        functions[_NUMBAS].name = _OURS
        module.link_in(binding.parse_assembly(_read_allocator()))


@functools.cache
def _read_allocator() -> str:
    text = Path(__file__).with_suffix(".ll").read_text("ascii")
    return string.Template(text).substitute(_CONSTANTS)
