"""A kernel's compile options, as plain data."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """A kernel's compile options, with nothing left to inherit."""

    fastmath: bool | frozenset[str] = False
    boundscheck: bool = False
    error_model: str = "python"
    cache: bool = True
    backend: str = "numba"
    nogil: bool = True
    # "serial" or "parallel" for a function that stands in for Numba's: it shares its helpers, and
    # a failed guard is worth a warning only where it takes a `prange` loop's threads.
    njit: str = ""
    math: str = "libm"

    @property
    def may_reassociate(self) -> bool:
        """Whether `fastmath` lets float sums be regrouped."""
        return self.fastmath is True or bool(self.fastmath and {"fast", "reassoc"} & self.fastmath)


def implied_math(fastmath: bool | frozenset[str] | None) -> str:
    """The `math` of a kernel that states none. `afn` is LLVM's leave to approximate functions."""
    flags = {"fast"} if fastmath is True else fastmath or set()
    return "vector" if flags & {"fast", "afn"} else "libm"
