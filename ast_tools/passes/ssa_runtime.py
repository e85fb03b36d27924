"""This module holds the helpers that keep the effects of `ssa`'s output on their original paths.

Flattened code has a flag for each path, which says whether the original would have reached it:
`True`, `False`, or `UNDECIDED` after a test with no truth value, such as an array or a hardware
wire. The original would have raised at such a test, so the code after it works on all elements at
once, and changes no object in place.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_tools.declarations import effects

UNDECIDED = 0.5  # This lies between `False` and `True`, because `max` joins the flags of two paths.


@dataclass(eq=False)
class _Helper:
    """A callable that compiled code can call too. It loads Numba only when Numba types it."""

    name: str

    @property
    def _numba_type_(self) -> Any:
        from ast_tools.passes import ssa_numba

        return ssa_numba.type_of(self.name)


class Skipped:
    """The stand-in for the value of an expression on a path that is not taken."""

    @property
    def _numba_type_(self) -> Any:
        from ast_tools.passes import ssa_numba

        return ssa_numba.SKIPPED


class SkippedObject:
    """The stand-in for a skipped object whose attributes are read and written on every path."""

    def __getattr__(self, name: str) -> None:
        # Python and Numba look for their protocols under such names.
        if name.startswith("_") and name.endswith("_"):
            raise AttributeError(name)

    def __setattr__(self, name: str, value: object) -> None:
        pass


def _truth(test: Any) -> bool | None:
    """Return the truth value of `test`, or None if it has none, as with an array or a wire."""
    if isinstance(test, np.ndarray) and test.size != 1:
        return None
    has_operators = any(hasattr(type(test), name) for name in ("__invert__", "__and__", "__add__"))
    if has_operators and not _has_own_truth(test):
        return None
    try:
        return bool(test)
    except Exception:  # Each kind of wire or tensor refuses in its own way.
        return None


def _has_own_truth(test: Any) -> bool:
    return hasattr(type(test), "__bool__") or hasattr(type(test), "__len__")


class Reach(_Helper):
    """Compute a branch's flag from the flag of its `if`, the test, and the outcome it needs."""

    def __call__(self, reached: Any, test: Any, wanted: bool) -> Any:
        if reached is not True:
            return reached
        return UNDECIDED if (truth := _truth(test)) is None else truth == wanted


class Freeze(_Helper):
    """Snapshot a test's value, so that later changes to a container do not affect it."""

    def __call__(self, test: Any) -> Any:
        if isinstance(test, np.ndarray):
            return test.copy() if test.size == 1 else test
        if hasattr(type(test), "__invert__") or not _has_own_truth(test):
            return test  # A hardware bit or the like stays as it is, since a `phi` may need it.
        return test if (truth := _truth(test)) is None else truth


class Update(_Helper):
    """Compute `target += value`, or the like, and mutate only on a path that is taken."""

    def __call__(self, target: Any, value: Any, reached: Any) -> Any:
        if reached == UNDECIDED or not hasattr(type(target), f"__{self.name}__"):
            return getattr(operator, f"__{self.name[1:]}__")(target, value)
        return getattr(operator, self.name)(target, value) if reached else target


class Rejoin(_Helper):
    """Keep the identity of a mutable object that both branches hold, since a `phi` may copy it."""

    def __call__(self, joined: Any, first: Any, second: Any) -> Any:
        return first if first is second and hasattr(type(first), "__setitem__") else joined


def read_or(read: Callable[[], Any], default: Any) -> Any:
    """Return the attribute that `read()` gets, or `default` if it does not exist."""
    try:
        return read()
    except AttributeError:
        return default


# The name in `operator` of each update, by the name of its operator in LibCST.
UPDATES = {
    "Add": "iadd", "Subtract": "isub", "Multiply": "imul", "MatrixMultiply": "imatmul",
    "Divide": "itruediv", "FloorDivide": "ifloordiv", "Modulo": "imod", "Power": "ipow",
    "LeftShift": "ilshift", "RightShift": "irshift", "BitAnd": "iand", "BitOr": "ior",
    "BitXor": "ixor",
}  # fmt: skip

HELPERS: dict[str, Any] = {
    "either": max,
    "getattr": getattr,
    "read_or": read_or,
    "reach": effects()(Reach("reach")),
    "freeze": effects()(Freeze("freeze")),
    "rejoin": effects()(Rejoin("rejoin")),
    "skipped": Skipped(),
    "skipped_object": SkippedObject(),
    **{name: effects(writes=[0])(Update(name)) for name in UPDATES.values()},
}
