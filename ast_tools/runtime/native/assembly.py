"""This module preprocesses the `.ll` files into text that LLVM can parse."""

from __future__ import annotations

import ctypes
import functools
import re
import string
from pathlib import Path

from ast_tools.limits import MAX_THREADS
from ast_tools.runtime.native import layout


def preprocess(*files: str) -> str:
    """Join the files, fill in each `$CONSTANT`, and expand `%record->field` to an address."""
    offsets = {  # A field is found by its name alone, so no two records may share a field name.
        field[0]: getattr(record, field[0]).offset
        for record in layout.RECORDS
        for field in record._fields_
    }
    lines = [f"%{r.__name__} = type [{ctypes.sizeof(r) // 8} x i64]" for r in layout.RECORDS]

    def expand_field(access: re.Match[str]) -> str:
        record, field = access.groups()
        name = f"%{field}.{len(lines)}"
        lines.append(f"{name} = getelementptr i8, ptr %{record}, i64 {offsets[field]}")
        return name

    joined = "".join(Path(__file__).with_name(name).read_text("ascii") for name in files)
    constants = {**vars(layout), "MAX_THREADS": MAX_THREADS, "LAST_RANK": layout.NO_FAILURE - 1}
    for line in string.Template(joined).substitute(constants).splitlines():
        if "->" in line and not line.startswith(";"):
            line = re.sub(r"%(\w+)->(\w+)", expand_field, line)
        lines.append(line)
    return "\n".join(lines)


@functools.cache
def standalone_module(file: str) -> str:
    """Return a file as an LLVM module, for a kernel to link into itself.

    A kernel without threads then needs no symbol of ours, and `numba.pycc` can build it into an
    extension. Such code takes little of the time, and is not optimized.
    """
    module = re.sub(r"^(define .*) \{$", r"\1 noinline optnone {", preprocess(file), flags=re.M)
    return module.replace("define i32 @", f"define linkonce_odr i32 @{layout.PREFIX}")
