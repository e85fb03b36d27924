"""These checks say why kernels cannot run on this platform, or return None if they can."""

from __future__ import annotations

import importlib.util
import sys

NO_SOLVER = (
    "ast_tools needs islpy to analyse loops, and cannot import it. On Linux or macOS, run: "
    "pip install islpy. It has no build for Windows: use WSL there."
)


def solver_problem() -> str | None:
    """Look for islpy without importing it, since a kernel from the cache never needs it."""
    try:
        return None if importlib.util.find_spec("islpy") else NO_SOLVER
    except ImportError:
        return NO_SOLVER


def threads_problem() -> str | None:
    if sys.platform == "win32":
        return "ast_tools kernels need POSIX threads and islpy, which Windows lacks: use WSL there."
    return None
