"""`when_imported` acts on a module without being the one to import it."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_imported(name: str, action: Callable[[ModuleType], None]) -> None:
    """Call `action` with the module now if it is loaded, or else as soon as it has been."""
    if sys.modules.get(name):
        action(importlib.import_module(name))  # This waits for another thread's import to finish.
    else:
        sys.meta_path.insert(0, _Finder(name, action))


class _Finder:
    """Finds the module through the other finders, and adds the action to its loader."""

    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self._name, self._action, self._is_searching = name, action, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:  # A loader may serve many.
                    sys.meta_path.remove(self)
                    self._action(module)

            loader.exec_module = execute_and_act
        return spec
