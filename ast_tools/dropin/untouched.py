"""The views show a function that `njit` has left to Numba as its own source, with the reason."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

from ast_tools.backend.lazy import lazy
from ast_tools.backend.settings import Recipe
from ast_tools.backend.specialisation import Specialisation
from ast_tools.compiler.emit.rewritten import Rewritten
from ast_tools.compiler.frontend.source.capture import Captured, capture
from ast_tools.compiler.ir.decisions import LeftToNumba, Place
from ast_tools.compiler.options import Options
from ast_tools.errors import Declined, TransformError
from ast_tools.numba_api import internals
from ast_tools.numba_api.internals import Arguments

_UNKNOWN = "def unknown(): ...  # Python has not kept the source of this function."


class Untouched(Specialisation):
    """A specialisation whose rewrite is the function as it was written. It is never compiled."""

    def __init__(
        self,
        function: FunctionType,
        arguments: Arguments | None,
        declined: Declined,
        parallel: bool,
        plan: Callable[[], tuple[Recipe, Options] | None],
    ) -> None:
        """`plan` gives the steps and options with which the rewrite was tried."""
        place = Place("function", function.__code__.co_firstlineno)
        left = LeftToNumba(place, declined.reason, parallel and not declined.was_analysed)
        self._decisions = (left, *declined.decisions)
        self._plan = plan if declined.was_analysed and arguments is not None else lambda: None
        super().__init__(Recipe(function), Options(), arguments)

    @lazy
    def analysed(self) -> Specialisation | None:  # type: ignore[override]
        """The function with no steps, which compiles to the same code as under Numba."""
        with internals.compiling(), internals.suppress_warnings(), suppress(TransformError):
            if found := self._plan():
                (recipe, self.options), self.steps = found, found[0]._steps
                self._recipe = recipe
                return self.vary((), math=self.stated_math or "libm")
        return None

    def _rewrite(self) -> tuple[Captured, Rewritten]:
        function = self._recipe.py_func
        code = function.__code__
        try:
            captured = capture(function)
        except TransformError:
            stub: Any = ast.parse(_UNKNOWN).body[0]
            captured = Captured(function, code.co_filename, (_UNKNOWN,), stub)
        tree = captured.tree()
        lines = captured.lines[tree.lineno - 1 : tree.end_lineno]
        margin = re.split(r"\S", lines[0], maxsplit=1)[0]
        text = "".join(f"{line.removeprefix(margin)}\n" for line in lines)
        return captured, Rewritten(text, (), code.co_name, "", {}, frozenset(), self._decisions)

    def _format_header(self) -> str:
        return ""
