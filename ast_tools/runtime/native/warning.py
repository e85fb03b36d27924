"""This module issues a warning at the user's line that called the kernel."""

from __future__ import annotations

import sys
import threading
import warnings
from types import FrameType

from ast_tools.errors import GuardWarning, RaceWarning


def _is_ours(frame: FrameType) -> bool:
    """Whether the frame runs this package, or a rewritten module (which has a `__linker__`)."""
    scope = frame.f_globals
    return "__linker__" in scope or str(scope.get("__name__")).partition(".")[0] == "ast_tools"


def warn(message: str, thread: int, category: type[Warning] = GuardWarning) -> None:
    """Warn at the innermost frame of `thread` that is outside the package."""
    stacks = sys._current_frames()
    # A worker of the user's own prange has no such frame, and the main thread is the best guess.
    for candidate in (thread, threading.main_thread().ident or 0):
        frame = stacks.get(candidate)
        while frame and _is_ours(frame):
            frame = frame.f_back
        if frame:
            break
    del stacks  # It holds this very frame, and the cycle would keep the caller's arrays alive.
    if frame is None:
        warnings.warn(message, category, stacklevel=1)
        return
    warnings.warn_explicit(
        message,
        category,
        frame.f_code.co_filename,
        frame.f_lineno,
        frame.f_globals.get("__name__", "<string>"),
        frame.f_globals.setdefault("__warningregistry__", {}),
    )


def warn_of_race(message: str, thread: int) -> None:
    warn(message, thread, RaceWarning)
