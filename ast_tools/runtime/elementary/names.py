"""This table lists the functions of Python and NumPy that `math="vector"` replaces."""

from __future__ import annotations

import cmath
import math
import operator
from typing import Any

import numpy as np

_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot cbrt".split()
_IN_MATH = [*_SAME_NAME, *"asin acos atan atan2 erf erfc pow".split()]

_LONGEST_PRODUCT = 8  # Each factor adds to the rounding error.

NAMES: dict[Any, str] = {
    **{getattr(math, name): name for name in _IN_MATH if hasattr(math, name)},
    **{getattr(np, name): name for name in _SAME_NAME},
    **{getattr(np, f"arc{name}"): f"a{name}" for name in ("sin", "cos", "tan", "tan2")},
    **dict.fromkeys((pow, operator.pow, operator.ipow, np.power, np.float_power), "pow"),
    cmath.exp: "exp",
}


def count_roots(exponent: object) -> int | None:
    """Return how many square roots leave a small whole exponent, or None if two do not."""
    if isinstance(exponent, float):
        for roots in range(3):
            if (whole := exponent * 2**roots).is_integer():
                return roots if 0 < abs(whole) <= _LONGEST_PRODUCT else None
    return None
