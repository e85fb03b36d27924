"""`on_compiler_lock` reports when threads start and stop compiling, for us or for Numba."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core import event


def on_compiler_lock(action: Callable[[bool], None]) -> None:
    """Call `action(True)` before each taking of the lock, and `action(False)` after its release."""

    class Listener(event.Listener):
        def on_start(self, happening: Any) -> None:
            action(True)

        def on_end(self, happening: Any) -> None:
            action(False)

    event.register("numba:compiler_lock", Listener())
