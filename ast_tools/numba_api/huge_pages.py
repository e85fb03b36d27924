"""This module makes compiled code ask Linux for huge pages for its large arrays, as NumPy does.

Numba takes each array from `malloc`, and a large one arrives as pages of 4 KiB that fault one by
one, which can take longer than filling them. Every array that a library allocates, in its own code
or in Numba's implementation of a NumPy function, comes from one function of Numba's runtime. The
library's calls of it are redirected to a wrapper, so code that Numba compiles alone is unaffected.
"""

from __future__ import annotations

import mmap
from typing import Any

from llvmlite import binding

_NUMBAS, _OURS = "NRT_MemInfo_alloc_aligned", "ast_tools.allocate"
_LEAST_BYTES = 4 << 20  # NumPy's threshold. A smaller array may hold no aligned huge page.
_ADVICE = getattr(mmap, "MADV_HUGEPAGE", None)
# The fourth word of Numba's `MemInfo` is the address of the data. `madvise` takes whole pages.
_WRAPPER = f"""
declare noalias ptr @{_NUMBAS}(i64, i32)
declare i32 @madvise(ptr, i64, i32)

define linkonce_odr noalias ptr @{_OURS}(i64 %size, i32 %alignment) noinline nounwind {{
  %memory = call ptr @{_NUMBAS}(i64 %size, i32 %alignment)
  %exists = icmp ne ptr %memory, null
  %is_large = icmp uge i64 %size, {_LEAST_BYTES}
  %advises = and i1 %exists, %is_large
  br i1 %advises, label %advise, label %done
advise:
  %field = getelementptr i64, ptr %memory, i64 3
  %data = load i64, ptr %field
  %start = and i64 %data, -{mmap.PAGESIZE}
  %page = inttoptr i64 %start to ptr
  %end = add i64 %data, %size
  %length = sub i64 %end, %start
  %ignored = call i32 @madvise(ptr %page, i64 %length, i32 {_ADVICE})
  br label %done
done:
  ret ptr %memory
}}
"""


def redirect_allocations(module: Any) -> None:
    """Redirect the allocations of an LLVM module that has none of the wrapper's own code."""
    functions = {function.name: function for function in module.functions}
    if _ADVICE is not None and _NUMBAS in functions and _OURS not in functions:
        functions[_NUMBAS].name = _OURS
        module.link_in(binding.parse_assembly(_WRAPPER))
