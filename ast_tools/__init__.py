"""Write the plain loop, decorate it, and get the same answer at native multi-core speed."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ast_tools.host import forks  # noqa: F401  (it must watch before any thread imports the compiler)

if TYPE_CHECKING:
    from ast_tools.combinators import Blocks, Concatenate, Overlap, Overwrite, Reduce, Scan
    from ast_tools.common import (
        exec_def_in_file,
        exec_in_file,
        exec_str_in_file,
        gen_free_name,
        gen_free_prefix,
        get_ast,
        get_cst,
        is_free_name,
        is_free_prefix,
        to_source,
    )
    from ast_tools.declarations import effects
    from ast_tools.decorators import (
        collapse,
        cutoff,
        fuse,
        jit,
        optimize,
        parallel_sections,
        peel,
        reorder,
        skew,
        specialize,
        split,
        stage,
        tile,
        tile_map,
        unroll_by,
        unswap,
        vectorize,
    )
    from ast_tools.distributed import distribute
    from ast_tools.dropin import guvectorize, njit, prange
    from ast_tools.errors import (
        DependenceError,
        GuardError,
        GuardWarning,
        RaceWarning,
        SourceError,
        TransformError,
        UnsupportedError,
    )
    from ast_tools.kernel import Kernel
    from ast_tools.macros import fork, inline, section, unroll
    from ast_tools.packed import Packed, PackedArray, bitcast, pack
    from ast_tools.passes.trees import to_module
    from ast_tools.report.measure.comparing import compare
    from ast_tools.report.measure.progress_bar import progress
    from ast_tools.report.measure.tuning import tune
    from ast_tools.runtime.sync import Barrier, Signal
    from ast_tools.stack import SymbolTable

__version__ = "0.1.0"

__all__ = [
    "Barrier",
    "Blocks",
    "Concatenate",
    "DependenceError",
    "GuardError",
    "GuardWarning",
    "Kernel",
    "Overlap",
    "Overwrite",
    "Packed",
    "PackedArray",
    "RaceWarning",
    "Reduce",
    "Scan",
    "Signal",
    "SourceError",
    "SymbolTable",
    "TransformError",
    "UnsupportedError",
    "bitcast",
    "collapse",
    "compare",
    "cutoff",
    "distribute",
    "effects",
    "exec_def_in_file",
    "exec_in_file",
    "exec_str_in_file",
    "fork",
    "fuse",
    "gen_free_name",
    "gen_free_prefix",
    "get_ast",
    "get_cst",
    "guvectorize",
    "inline",
    "is_free_name",
    "is_free_prefix",
    "jit",
    "njit",
    "optimize",
    "pack",
    "parallel_sections",
    "peel",
    "prange",
    "progress",
    "reorder",
    "section",
    "skew",
    "specialize",
    "split",
    "stage",
    "tile",
    "tile_map",
    "to_module",
    "to_source",
    "tune",
    "unroll",
    "unroll_by",
    "unswap",
    "vectorize",
]

# Names load on first use, so that `import ast_tools` costs neither Numba nor LibCST.
_HOMES = {
    "combinators": "Blocks Concatenate Overlap Overwrite Reduce Scan",
    "decorators": "fuse jit optimize parallel_sections reorder skew stage tile tile_map unroll_by "
    "vectorize cutoff specialize peel split unswap collapse",
    "macros": "fork inline section unroll",
    "declarations": "effects",
    "distributed": "distribute",
    "dropin": "guvectorize njit prange",
    "kernel": "Kernel",
    "errors": "DependenceError GuardError GuardWarning SourceError TransformError UnsupportedError "
    "RaceWarning",
    "packed": "Packed PackedArray bitcast pack",
    "report.measure.comparing": "compare",
    "report.measure.progress_bar": "progress",
    "report.measure.tuning": "tune",
    "runtime.sync": "Barrier Signal",
    "common": "exec_def_in_file exec_in_file exec_str_in_file gen_free_name gen_free_prefix "
    "get_ast get_cst is_free_name is_free_prefix to_source",
    "passes.trees": "to_module",
    "stack": "SymbolTable",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
_TOOLKIT = "common cst_utils immutable_ast metadata pattern transformers utils visitors"
_SUBMODULES = ("macros", "ops", "passes", "random", "stack", *_TOOLKIT.split())


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF and name not in _SUBMODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = importlib.import_module(f"{__name__}.{_HOME_OF.get(name, name)}")
    except AttributeError as error:  # Python would say only that there is no such name.
        raise ImportError(f"{__name__}.{name} failed to load: {error}") from error
    value = globals()[name] = module if name in _SUBMODULES else getattr(module, name)
    return value


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBMODULES})
