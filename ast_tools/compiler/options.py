"""`Options` holds the compile options that the compiler reads, as plain data."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """A kernel's compile options, with every inherited value resolved."""

    fastmath: bool | frozenset[str] = False
    boundscheck: bool = False
    error_model: str = "python"
    backend: str = "numba"
    nogil: bool = True
    math: str = "libm"
    # A `prange` loop asks for threads, and gives up the order of its iterations, as it does under
    # Numba's `parallel=True`. Otherwise `prange` means `range`.
    honours_prange: bool = False
    # A schedule must keep the contents that the arrays have after any exception.
    exact_exceptions: bool = False
    # A failed guard issues a warning only if it costs a `prange` loop its threads.
    quiet_guards: bool = False
    # Compiled code calls the user's own dispatchers, and not copies with this kernel's flags.
    shares_callees: bool = False
    # The analysis treats a callee that is long, or has threads of its own, as an opaque call.
    skips_large_callees: bool = False

    @property
    def may_reassociate(self) -> bool:
        """Whether `fastmath` lets float sums be regrouped."""
        return self.fastmath is True or bool(self.fastmath and {"fast", "reassoc"} & self.fastmath)

    @property
    def assumes_finite(self) -> bool:
        """Whether `fastmath` lets LLVM assume that no value is infinite."""
        return self.fastmath is True or bool(self.fastmath and {"fast", "ninf"} & self.fastmath)


def implied_math(fastmath: bool | frozenset[str] | None) -> str:
    """Return the default `math` for this `fastmath`. LLVM's `afn` allows approximate functions."""
    flags = {"fast"} if fastmath is True else fastmath or set()
    return "vector" if flags & {"fast", "afn"} else "libm"
