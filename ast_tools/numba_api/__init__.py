"""This is the only package that imports Numba's private modules or knows its version.

| Module | Purpose |
|---|---|
| `internals` | The compiler lock, the `NUMBA_*` settings, and the types of globals |
| `dispatchers` | Signatures, adding code to a dispatcher, and serializing compiled code |
| `pipelines` | The compiler pipelines and dispatchers for emitted code |
| `compile_hook` | A hook after type inference, through which `njit` substitutes its rewrite |
| `inference` | A pipeline that stops after type inference |
| `callees` | The flags, frozen globals and overloads of the functions that compiled code calls |
| `extending` | The names that our typing and lowering code is written with |
| `unwinding` | Releasing arrays when compiled code raises |
| `replacing` | Compiling one function with our own lowering of some built-ins |
| `threads` | The thread pool |
| `support`, `checked` | The supported versions, and an `ImportError` for any other |
| `names` | The private names that a newer Numba must have |

This file imports nothing private, so it loads under any version of Numba.
"""

from ast_tools.numba_api.support import unsupported

__all__ = ["unsupported"]
