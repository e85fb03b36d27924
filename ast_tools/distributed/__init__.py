"""`distribute` runs the mapped loops of a kernel on a Dask cluster. A call goes like this:

1. Each Dask or Zarr argument gets a proxy: a NumPy array of the full shape with no memory behind
   it (`call`, `remote`, `memory`).
2. The client runs the kernel's own entry function natively (`entry`). Each map (`maps`), and each
   array access outside the maps, calls back into Python (`hooks`).
3. `launch` divides a map's parts among tasks (`partitioning`), and sends each task only the boxes
   (rectangular slices) of each array that it can touch (`footprints`, `operands`, `blocks`).
4. Workers compile the kernel's own part function (`code`), run it, and merge results (`tasks`).
5. The writes are applied to the caller's NumPy, Dask or Zarr arrays (`remote`, `stores`).
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from ast_tools.kernel import Kernel

__all__ = ["distribute"]


def distribute(kernel: Kernel[..., Any], client: Any = None) -> Callable[..., Any]:
    """Return a Python callable that runs the kernel's `run="may"` maps on a Dask cluster.

    It takes the kernel's arguments, and gives the kernel's results, bit for bit. An array may be a
    NumPy, packed, Dask or Zarr array. With no `client`, a call uses the current one, or else
    starts a `LocalCluster` on loopback and closes it afterwards.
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

    from ast_tools.distributed.entry import Driver

    driver = Driver(kernel, client)

    @functools.wraps(kernel.py_func)
    def run(*args: Any, **kwargs: Any) -> Any:
        return driver.run(args, kwargs)

    return run
