"""Turns the `.ll` files into text that LLVM can read."""

from __future__ import annotations

import ctypes
import functools
import re
import string
from pathlib import Path

from ast_tools.limits import MAX_THREADS
from ast_tools.runtime.native import layout


def text(*files: str) -> str:
    """Join the files, fill in the constants, and spell `%record->field` out as an address."""
    offsets = {
        field[0]: getattr(record, field[0]).offset
        for record in layout.RECORDS
        for field in record._fields_
    }
    lines = [f"%{r.__name__} = type [{ctypes.sizeof(r) // 8} x i64]" for r in layout.RECORDS]

    def address(access: re.Match[str]) -> str:
        record, field = access.groups()
        name = f"%{field}.{len(lines)}"
        lines.append(f"{name} = getelementptr i8, ptr %{record}, i64 {offsets[field]}")
        return name

    joined = "".join(Path(__file__).with_name(name).read_text("ascii") for name in files)
    constants = {**vars(layout), "MAX_THREADS": MAX_THREADS, "LAST_RANK": layout.NO_FAILURE - 1}
    for line in string.Template(joined).substitute(constants).splitlines():
        if "->" in line and not line.startswith(";"):
            line = re.sub(r"%(\w+)->(\w+)", address, line)
        lines.append(line)
    return "\n".join(lines)


@functools.cache
def overlap_search() -> str:
    """A module for a kernel to carry, so that one without threads needs no symbol of ours.

    `numba.pycc` can then build it into an extension. The search seldom runs, and is not optimised.
    """
    module = re.sub(r"^(define .*) \{$", r"\1 noinline optnone {", text("overlap.ll"), flags=re.M)
    return module.replace("define i32 @", f"define linkonce_odr i32 @{layout.PREFIX}")
