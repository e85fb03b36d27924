"""This is the only package that imports Numba's private modules or knows its version.

| Module | Purpose |
|---|---|
| `internals` | The compiler lock, the `NUMBA_*` settings, and the types of globals |
| `dispatchers` | Signatures |
| `deferred`, `pipelines` | Functions that are typed at once, and lowered only on demand |
| `libraries`, `images` | LLVM modules that are optimized once, and emitted only if they run |
| `fallbacks` | Functions that are compiled when machine code first calls them |
| `sessions`, `resolutions` | What we change in Numba while we compile, and put back afterwards |
| `serializing` | Compiled code as plain data, for the disk cache |
| `requests`, `registrations` | The callees and the extensions that typing may use |
| `compile_hook`, `gufuncs` | The hooks through which our decorators substitute a rewrite |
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
