"""This module implements the helpers of `ssa_runtime` for Numba. Only Numba's typing imports it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import lower_cast, models, register_model

from ast_tools.numba_api import internals
from ast_tools.numba_api.extending import Conversion, overload


class _Skipped(types.Dummy):
    """The type of a skipped value. Unlike `None`, it does not make the other type optional."""

    def unify(self, context: Any, other: Any) -> Any:
        return types.unliteral(other)

    def can_convert_to(self, context: Any, other: Any) -> Any:
        return Conversion.safe


register_model(_Skipped)(models.OpaqueModel)
SKIPPED = _Skipped("skipped")


# Numba has its own casts from any type to Boolean and Optional, so ours must be more specific.
@lower_cast(_Skipped, types.Boolean)
@lower_cast(_Skipped, types.Optional)
@lower_cast(_Skipped, types.Any)
def _to_null(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return context.get_constant_null(target)


def _is_array(type_: Any) -> bool:
    return isinstance(type_, types.Array) and type_.ndim > 0


def _is_undecided(reached: Any) -> bool:
    """Return whether a path flag is undecided. Flags are booleans, but floats after array tests."""
    return isinstance(reached, types.Float)


def _reach(reached: Any, test: Any, wanted: Any) -> Any:
    if _is_array(test) or _is_undecided(reached):
        return lambda reached, test, wanted: 1.0 if reached else 0.0
    return lambda reached, test, wanted: reached and bool(test) == wanted


def _freeze(test: Any) -> Any:
    if isinstance(test, types.Array | types.Number):
        return lambda test: test
    return lambda test: bool(test)


def _rejoin(joined: Any, first: Any, second: Any) -> Any:
    if _is_array(first) and _is_array(joined) and first == second:
        if (first.dtype, first.ndim) == (joined.dtype, joined.ndim):
            return lambda joined, first, second: first if first is second else joined
    return lambda joined, first, second: joined


def _overload_update(name: str) -> Callable[..., Any]:
    in_place, by_value = getattr(operator, name), getattr(operator, f"__{name[1:]}__")

    def choose(target: Any, value: Any, reached: Any) -> Any:
        if _is_undecided(reached) or not getattr(target, "type", target).mutable:
            return lambda target, value, reached: by_value(target, value)
        return lambda target, value, reached: in_place(target, value) if reached else target

    return choose


@functools.cache
def type_of(name: str) -> Any:
    def stub(*values: Any) -> None:
        pass

    known = {"reach": _reach, "freeze": _freeze, "rejoin": _rejoin}
    overload(stub)(known.get(name) or _overload_update(name))
    return internals.constant_type(stub)
