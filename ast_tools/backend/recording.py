"""This module records the warnings of a compilation, so that loading its code can repeat them."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from numba import NumbaWarning

from ast_tools.errors import GuardWarning, RaceWarning

# This marks a warning that only a callee's record keeps. Numba moves its own to the caller's line.
_OWNED = "_ast_tools_is_recorded"


class Recorded(NamedTuple):
    category: type[Warning]
    text: str
    filename: str
    line: int

    def issue(self) -> None:
        _issue(self.category.__new__(self.category, self.text), self)


def _issue(warning: Any, place: Recorded) -> None:
    setattr(warning, _OWNED, not issubclass(place.category, NumbaWarning))
    modules = list(sys.modules.items())
    names = (x for x, m in modules if getattr(m, "__dict__", {}).get("__file__") == place.filename)
    module = next(names, place.filename.removesuffix(".py"))
    warnings.warn_explicit(warning, place.category, place.filename, place.line, module)


@contextlib.contextmanager
def record_warnings(record: list[Recorded]) -> Iterator[None]:
    """Add each warning to `record`, and issue it at the end unless the record had it before."""
    known, caught = set(record), list[warnings.WarningMessage]()
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", NumbaWarning)  # A later process may not ignore them.
            yield
    finally:
        for each in caught:
            found = Recorded(each.category, str(each.message), each.filename, each.lineno)
            is_passing = issubclass(each.category, RaceWarning | GuardWarning | ResourceWarning)
            if not is_passing and not getattr(each.message, _OWNED, False):
                if found in known:
                    continue
                record.append(found)
            _issue(each.message, found)
