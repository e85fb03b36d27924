"""This module keeps the path `ast_tools.runtime.packed.model` importable for stored pickles.

One release defined the Numba types of packed arrays there. Its pickled signatures and the caches of
users' `@njit(cache=True)` functions name that path, and Numba raises if it cannot import it.
"""

import sys

from ast_tools.packed.native import model

sys.modules[f"{__name__}.model"] = model
