"""Numba's extension decorators, as annotated code needs them.

The strict check on an overload compares two functions' annotations, and the declared type of an
intrinsic counts the typing context as an argument of every call.
"""

import functools
from typing import Any

from numba import extending
from numba.cpython.unsafe import tuple as unsafe_tuple

_numba: Any = extending

intrinsic = _numba.intrinsic
tuple_setitem: Any = unsafe_tuple.tuple_setitem
overload: Any = functools.partial(_numba.overload, strict=False)
overload_attribute: Any = functools.partial(_numba.overload_attribute, strict=False)
overload_method: Any = functools.partial(_numba.overload_method, strict=False)
