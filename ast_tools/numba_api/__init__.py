"""The only package that imports Numba's private modules, or knows its version.

| Module | Holds |
|---|---|
| `extending` | What typing and lowering code is written with |
| `internals` | Dispatchers, the compiler's lock, and saving compiled code |
| `inference` | The compiler, stopped after type inference |
| `callees` | The flags and frozen globals of compiled functions |
| `unwinding` | Releasing a call's arrays when it raises |
| `replacing` | Compiling one function with other code for some built-ins |
| `threads` | The thread pool |
| `support`, `checked` | Which versions work, and the refusal of any other |
| `names` | The private names that a newer Numba must have |

The package itself imports nothing private, and so loads whatever is missing.
"""

# Before any submodule starts: loading Numba registers packed arrays, which need `extending` whole.
import numba  # noqa: F401

from ast_tools.numba_api.support import unsupported

__all__ = ["unsupported"]
