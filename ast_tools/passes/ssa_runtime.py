"""The functions that flattened code calls, so that it has effects only where the original did.

Flattened code holds, for each path, whether the original would have reached it: `True`, `False`,
or `UNDECIDED` after a test that has no truth value, such as an array or a wire. The original would
have stopped there, so the code that follows works on all elements at once, and changes no object.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_tools.declarations import effects

UNDECIDED = 0.5  # `max` joins two paths, so it lies between `False` and `True`.


@dataclass(eq=False)
class _Helper:
    """A function that Numba can compile a call of, though it is defined without loading Numba."""

    name: str

    @property
    def _numba_type_(self) -> Any:
        from ast_tools.passes import ssa_native

        return ssa_native.type_of(self.name)


class Skipped:
    """Stands for the value of an expression on a path that is not taken."""

    @property
    def _numba_type_(self) -> Any:
        from ast_tools.passes import ssa_native

        return ssa_native.SKIPPED


class SkippedObject:
    """As `Skipped`, for an object whose attributes are read and written on every path."""

    def __getattr__(self, name: str) -> None:
        # Python and Numba look for their protocols under such names.
        if name.startswith("_") and name.endswith("_"):
            raise AttributeError(name)

    def __setattr__(self, name: str, value: object) -> None:
        pass


def _truth(test: Any) -> bool | None:
    """The branch that `if test:` takes, or None if the test stands for many values."""
    kind = type(test)
    if isinstance(test, np.ndarray) and test.size != 1:
        return None
    if not _has_own_truth(test) and any(
        hasattr(kind, f"__{n}__") for n in ("invert", "and", "add")
    ):
        return None
    try:
        return bool(test)
    except Exception:  # Each kind of wire or tensor refuses in its own way.
        return None


def _has_own_truth(test: Any) -> bool:
    return hasattr(type(test), "__bool__") or hasattr(type(test), "__len__")


class Reach(_Helper):
    """Whether a branch is reached, given whether its `if` is, and the outcome that it needs."""

    def __call__(self, reached: Any, test: Any, wanted: bool) -> Any:
        if reached is not True:
            return reached
        return UNDECIDED if (truth := _truth(test)) is None else truth == wanted


class Freeze(_Helper):
    """A test's value, in a form that later changes to a container do not affect."""

    def __call__(self, test: Any) -> Any:
        if isinstance(test, np.ndarray):
            return test.copy() if test.size == 1 else test
        if hasattr(type(test), "__invert__") or not _has_own_truth(test):
            return test  # A `phi` may need the bit type itself.
        return test if (truth := _truth(test)) is None else truth


class Update(_Helper):
    """The value of `target` after `target += value`, or after the like for another operator."""

    def __call__(self, target: Any, value: Any, reached: Any) -> Any:
        if reached == UNDECIDED or not hasattr(type(target), f"__{self.name}__"):
            return getattr(operator, f"__{self.name[1:]}__")(target, value)
        return getattr(operator, self.name)(target, value) if reached else target


class Rejoin(_Helper):
    """The object itself if both branches hold the same mutable one, since a `phi` may copy it."""

    def __call__(self, joined: Any, first: Any, second: Any) -> Any:
        return first if first is second and hasattr(type(first), "__setitem__") else joined


def read_or(read: Callable[[], Any], default: Any) -> Any:
    """The attribute that `read` gives, or the default if it does not exist."""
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
