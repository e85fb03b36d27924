"""What the views show of a function that `njit` has left to Numba."""

from __future__ import annotations

import ast
import re
from types import FunctionType
from typing import Any

from ast_tools.backend.specialisation import Specialisation
from ast_tools.compiler.emit.rewritten import Rewritten
from ast_tools.compiler.frontend.source.capture import Captured, capture
from ast_tools.compiler.ir.decisions import LeftToNumba, Place
from ast_tools.compiler.options import Options
from ast_tools.errors import Declined, TransformError
from ast_tools.numba_api import internals

_UNKNOWN = "def unknown(): ...  # Python has not kept the source of this function."


class Untouched(Specialisation):
    """The function as it was written, and why it stays so. It may have no source."""

    def __init__(
        self,
        function: FunctionType,
        arguments: internals.Arguments | None,
        declined: Declined,
        parallel: bool,
    ) -> None:
        self.arguments, self.options = arguments, Options()
        self.is_interpreted, self.types, self.seconds = False, None, 0.0
        code = function.__code__
        try:
            self.captured = capture(function)
        except TransformError:
            stub: Any = ast.parse(_UNKNOWN).body[0]
            self.captured = Captured(function, code.co_filename, (_UNKNOWN,), stub)
        tree = self.captured.tree()
        lines = self.captured.lines[tree.lineno - 1 : tree.end_lineno]
        margin = re.split(r"\S", lines[0], maxsplit=1)[0]
        self.source = "".join(f"{line.removeprefix(margin)}\n" for line in lines)
        place = Place("function", code.co_firstlineno)
        left = LeftToNumba(place, declined.reason, parallel and not declined.was_read)
        decisions = (left, *declined.decisions)
        self.rewritten = Rewritten(self.source, (), code.co_name, "", {}, frozenset(), decisions)
