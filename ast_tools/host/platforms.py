"""What kernels need of the machine, Numba aside. Each function gives what is lacking, or None."""

from __future__ import annotations

import importlib.util
import sys

NO_SOLVER = (
    "ast_tools needs islpy to analyse loops, and cannot import it. On Linux or macOS, run: "
    "pip install islpy. It has no build for Windows: use WSL there."
)


def solver_problem() -> str | None:
    """Looks for islpy without importing it, which a kernel from the cache never does."""
    try:
        return None if importlib.util.find_spec("islpy") else NO_SOLVER
    except ImportError:
        return NO_SOLVER


def threads_problem() -> str | None:
    if sys.platform == "win32":
        return "ast_tools kernels need POSIX threads and islpy, which Windows lacks: use WSL there."
    return None
