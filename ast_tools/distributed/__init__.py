"""The same `tile_map` on a Dask cluster.

The client runs the kernel's own entry, natively, with each launch calling back into Python
(`plan`, `hooks`, `call`). That builds a graph (`launch`) whose tasks run the kernel's own part
function (`tasks`, `code`) on the elements that they can reach (`footprints`, `blocks`, `remote`).
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from ast_tools.kernel import Kernel

__all__ = ["distribute"]


def distribute(kernel: Kernel[..., Any], client: Any = None) -> Callable[..., Any]:
    """A Python callable that runs the kernel's `run="may"` maps on a Dask cluster.

    It takes the kernel's arguments, and gives the kernel's bits. An array may be a NumPy, packed,
    Dask or Zarr array. With no `client`, a call uses the current one, or else starts a
    `LocalCluster` on loopback and closes it afterwards.
    """
    try:
        importlib.import_module("dask.array")
        cluster = importlib.import_module("distributed")
    except ImportError as error:
        raise ImportError(
            "distribute needs Dask, from the extra `dask`: pip install 'ast-tools-numba[dask]'"
        ) from error
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"distribute takes a kernel, not {type(kernel).__name__}: apply tile_map first"
        )
    if client is not None and not isinstance(client, cluster.Client):
        raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}")

    from ast_tools.distributed.driver import Driver

    driver = Driver(kernel, client)

    @functools.wraps(kernel.py_func)
    def run(*args: Any, **kwargs: Any) -> Any:
        return driver.run(args, kwargs)

    return run
