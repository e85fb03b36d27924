"""These checks say whether kernels can be compiled with this Numba, on this platform."""

from __future__ import annotations

import functools
import re

import numba

from ast_tools.host import platforms

OLDEST, NEWEST_TESTED = (0, 63), (0, 68)


def unsupported() -> str | None:
    """Return the reason that no kernel can be compiled here, or None if kernels work."""
    return numba_problem() or platforms.threads_problem() or platforms.solver_problem()


@functools.cache
def numba_problem() -> str | None:
    """Return why this Numba is unusable, or None. A newer one must have all that `names` lists."""
    version = tuple(map(int, re.findall(r"\d+", numba.__version__)[:2]))
    if OLDEST <= version <= NEWEST_TESTED:
        return None
    fault = "is too old"
    if version > NEWEST_TESTED:
        from ast_tools.numba_api.names import find_missing

        if not (absent := find_missing()):
            return None
        fault = f"lacks {', '.join(absent[:3])}"
    (major, oldest), (last_major, newest) = OLDEST, NEWEST_TESTED
    return (
        f"ast_tools works with Numba {major}.{oldest} to {last_major}.{newest}, "
        f"and Numba {numba.__version__} {fault}. "
        f'Run: pip install "numba>={major}.{oldest},<{last_major}.{newest + 1}"'
    )
