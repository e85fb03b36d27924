"""The runtime is what emitted code calls: threads, synchronization, guards, vectors and bits.

Saved `source()` modules import these functions, so their names and module paths never change. Each
is plain Python with a compiled form beside it, so emitted code runs in CPython and under Numba.
"""


def prepare() -> None:
    """Register the symbols that cached kernels link to. This is idempotent and starts no thread."""
    # Importing the engine compiles the `.ll` files, which a kernel without threads never needs.
    from ast_tools.runtime.native import engine  # noqa: F401
