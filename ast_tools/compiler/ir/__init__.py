"""The loop IR is a tree of frozen statements, compared by identity, with typed `ast` leaves.

Start with `statements.py`, which defines the statements, and `syntax.py`, which reads and builds
the leaves. The names imported here are the package's interface.
"""

# ruff: noqa: F401

from ast_tools.compiler.ir.blocks import (
    cache_per_statement,
    clone,
    clone_uncommented,
    inherit_comments,
    loops,
    map_blocks,
    map_leaves,
    map_own_leaves,
    maps,
    nodes,
    path_to,
    replace_statements,
    rewritable_blocks,
    rewrite,
    substitute,
    transform,
    walk,
    walk_rewritable,
)
from ast_tools.compiler.ir.building import assign, from_template, index_target, range_loop
from ast_tools.compiler.ir.calls import (
    Call,
    bind_call,
    is_nested_function,
    python_function,
    resolve_call,
    sole_definitions,
)
from ast_tools.compiler.ir.function import Function, Helpers, Retype, Step
from ast_tools.compiler.ir.labels import label_loops
from ast_tools.compiler.ir.ranges import calls_numba, is_range, range_bounds, with_iterable
from ast_tools.compiler.ir.stages import run_stage, variable_types
from ast_tools.compiler.ir.statements import (
    Block,
    Definition,
    FailedGuard,
    Flattened,
    For,
    ForEach,
    Guard,
    Guarded,
    If,
    InlinedCall,
    Loop,
    Mapped,
    Partial,
    PlainRival,
    Role,
    Section,
    Simple,
    Statement,
    Unrolled,
    Vectorized,
    Versions,
    While,
)
