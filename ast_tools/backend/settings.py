"""These classes hold what the decorators have recorded: a function, its steps and its options."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ast_tools.compiler.options import Options, implied_math

_FASTMATH = frozenset("fast nnan ninf nsz arcp contract afn reassoc".split())
_CHOICES = {
    "error_model": ("python", "numpy"),
    "backend": ("numba", "python"),
    "math": ("libm", "vector"),
}


@dataclass(frozen=True)
class Settings:
    """The options that the user gave to `jit` or `@njit`, with None for each that was not stated.

    Pickles of kernels name this class and its fields, so the compiler's own switches do not belong
    here but in `Options`.
    """

    fastmath: bool | frozenset[str] | None = None
    boundscheck: bool | None = None
    error_model: str | None = None
    cache: bool | None = None
    backend: str | None = None
    signatures: tuple[Any, ...] = ()  # If there are any, no other is compiled.
    declared: tuple[tuple[str, Any], ...] = ()  # Numba's `locals`
    math: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.fastmath, set | frozenset):
            if unknown := self.fastmath - _FASTMATH:
                raise ValueError(
                    f"fastmath has no flag {min(map(repr, unknown))}: "
                    f"choose from {', '.join(sorted(_FASTMATH))}"
                )
            object.__setattr__(self, "fastmath", frozenset(self.fastmath) or False)
        elif not isinstance(self.fastmath, bool | None):
            raise TypeError(f"fastmath must be a bool or a set of flags, not {self.fastmath!r}")
        for name in ("boundscheck", "cache"):
            if not isinstance(getattr(self, name), bool | None):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) is not None and value not in choices:
                error = ValueError if isinstance(value, str) else TypeError
                raise error(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {value!r}")

    @classmethod
    def of_dispatcher(cls, dispatcher: Any) -> Settings:
        """Return the settings that carry over from an `@njit` function."""
        from ast_tools.numba_api.dispatchers import fixed_signatures

        options = dispatcher.targetoptions
        fastmath = getattr(options.get("fastmath"), "flags", options.get("fastmath"))
        if isinstance(fastmath, dict):
            fastmath = {flag for flag, chosen in fastmath.items() if chosen}
        boundscheck = options.get("boundscheck")
        if boundscheck is None:
            boundscheck = options.get("debug")
        return cls(
            fastmath=fastmath,
            boundscheck=None if boundscheck is None else bool(boundscheck),
            error_model=options.get("error_model"),
            signatures=fixed_signatures(dispatcher),
            declared=tuple(sorted(dispatcher.locals.items())),
        )

    def options(self) -> Options:
        """Return the compiler's options: these settings, and the default for each that is None."""
        stated = {field.name: vars(self).get(field.name) for field in dataclasses.fields(Options)}
        stated["math"] = self.math or implied_math(self.fastmath)
        return Options(**{name: value for name, value in stated.items() if value is not None})


class Recipe:
    """All that the backend needs of a `Kernel`, of which this is the base class."""

    def __init__(
        self, function: Any, steps: Sequence[Any] = (), settings: Settings | None = None
    ) -> None:
        self.py_func: Any = function  # Typed as a function, it would be checked as a method.
        self._steps, self._settings = tuple(steps), settings or Settings()
