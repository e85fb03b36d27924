"""Numba's overload decorators, less the check that would compare two functions' annotations."""

import functools

from numba import extending

overload = functools.partial(extending.overload, strict=False)
overload_method = functools.partial(extending.overload_method, strict=False)
