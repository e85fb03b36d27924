"""This module keeps Python's cycle collector from slowing the compiler.

Compiling creates objects by the million. At the usual threshold that sets off full collections,
each of which scans all of Numba's objects, and together they take a tenth of the time.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_PER_COLLECTION = 200_000


@contextmanager
def collect_seldom() -> Iterator[None]:
    """Raise the collector's threshold until the block ends. Blocks may nest."""
    usual = gc.get_threshold()
    raised = (usual[0] and max(usual[0], _OBJECTS_PER_COLLECTION), *usual[1:])  # 0 means never.
    gc.set_threshold(*raised)
    try:
        yield
    finally:
        if gc.get_threshold() == raised:  # Otherwise another thread has set its own since.
            gc.set_threshold(*usual)
