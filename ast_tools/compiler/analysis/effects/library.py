"""These tables give the side effects of the library functions and methods that Numba supports."""

from __future__ import annotations

import ast
import inspect
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np

from ast_tools.compiler.analysis.effects import objects, packing
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type


@dataclass(frozen=True)
class Effect:
    """What a call does to its arguments. Positions count from zero, a method's object first."""

    reads: bool = True  # it reads the contents of its arguments
    writes: tuple[int | str, ...] = ()
    fresh: bool = False  # its result shares no memory with an argument
    fresh_items: tuple[int, ...] = ()  # the members of a tuple result that are new
    overwrites: bool = False  # it sets every element of the arguments in `writes`, and reads none
    state: Literal["", "random", "output"] = ""  # the global state that it changes


PURE, FRESH = Effect(), Effect(fresh=True)
_READS_SHAPE, _VIEW = Effect(reads=False, fresh=True), Effect(reads=False)
_CHANGES_FIRST = Effect(writes=(0, "a", "arr", "dst", "x"))

_BUILTINS = {
    **dict.fromkeys(
        "abs all any bool complex divmod float hash int len ord chr pow round".split(), FRESH
    ),
    **dict.fromkeys("min max sum sorted list tuple set dict str repr slice range".split(), PURE),
    **dict.fromkeys("enumerate zip reversed".split(), PURE),
    **dict.fromkeys("isinstance type".split(), _READS_SHAPE),
    "print": Effect(state="output"),
    "breakpoint": FRESH,  # it compiles only under backend="python"
}
_NUMPY = {
    **dict.fromkeys("empty_like zeros_like ones_like shape size ndim".split(), _READS_SHAPE),
    **dict.fromkeys(
        """empty zeros ones full full_like arange linspace logspace eye identity array copy where
        sum prod mean var std min max amin amax argmin argmax median cumsum cumprod dot vdot outer
        cross sort argsort unique concatenate stack vstack hstack column_stack append repeat roll
        clip round around diff interp searchsorted bincount nonzero flatnonzero convolve
        correlate take norm solve inv det cholesky eig eigh svd qr""".split(),
        FRESH,
    ),
    **dict.fromkeys(
        "copyto put putmask place fill_diagonal put_along_axis".split(), _CHANGES_FIRST
    ),
    "nan_to_num": _CHANGES_FIRST,
    "histogram": Effect(fresh_items=(0,)),  # The edges that it returns may be `bins` itself.
}
_OPAQUE_NUMPY = ("as_strided", "nditer", "frombuffer")
_NOT_IN_PLACE = ("index", "indexOf", "invert", "inv", "is_", "is_not")
_ARRAY_METHODS = {
    **dict.fromkeys(
        """sum prod mean var std min max argmin argmax any all cumsum cumprod copy astype flatten
        dot argsort nonzero item repeat take ptp tobytes unpack""".split(),
        FRESH,
    ),
    **dict.fromkeys("ravel reshape conj conjugate".split(), PURE),
    **dict.fromkeys("transpose view".split(), _VIEW),
    "clip": Effect(writes=(3, "out"), fresh=True),
}
_READING_METHODS = ("get", "keys", "values", "items", "index", "count", "copy")
_CHANGING_METHODS = (
    "append extend insert pop remove clear reverse sort add discard update setdefault popitem fill"
)


def of_function(function: Any, call: ast.Call | None = None) -> Effect | None:
    """Return a library function's effect, or None if it is not one or could do anything.

    Without `call`, this is the most that the function does with any numeric arguments.
    """
    effect = _general_effect(function)
    return _refine(call, function, effect) if call and effect else effect


def of_call(call: ast.Call) -> Effect | None:
    """Return the effect of a call of a library function or method, and None for any other."""
    if isinstance(call.func, ast.Attribute) and not syntax.is_bound(call.func):
        owner = syntax.type_of(call.func.value)
        return of_method(owner, call) if owner else None
    return of_function(syntax.bound_to(call.func), call)


def returns_new_memory(call: ast.Call) -> bool:
    """Whether it is a library call whose result is freshly allocated, and not an `out` array."""
    effect = of_call(call)
    if effect is None or not effect.fresh or any(isinstance(x, ast.Starred) for x in call.args):
        return False
    is_method = isinstance(call.func, ast.Attribute) and not syntax.is_bound(call.func)
    places = {*range(len(call.args) + is_method), *(keyword.arg for keyword in call.keywords)}
    return places.isdisjoint(effect.writes)


def of_runtime(function: syntax.Import) -> Effect:
    """Return the effect of a function of `ast_tools.runtime` that a rewrite has put in."""
    if function.name in ("checked", "reshape", "strided", "windows"):
        return PURE
    return Effect(writes=(0,)) if function.name == "fill_border" else FRESH


def _refine(call: ast.Call, function: Any, effect: Effect) -> Effect:
    """Sharpen an effect with the types and constants of one call."""
    if objects.is_record(syntax.type_of(call)):  # A record, as from `take`, is a view of its array.
        return replace(effect, fresh=False)
    if any(isinstance(a, ast.Starred) for a in call.args) or not call.args:
        return effect
    if function is np.histogram:
        bins = _argument(call, 1, "bins")
        type_ = syntax.type_of(bins) if bins else None
        return FRESH if bins is None or type_ and type_.is_integer else effect
    if function is np.nan_to_num:
        copy, given = _argument(call, 1, "copy"), syntax.type_of(call.args[0])
        if copy is None or isinstance(copy, ast.Constant) and copy.value is True:
            # An integer array is returned without a copy.
            return Effect(fresh=given is not None and given.element.kind in ("float", "complex"))
    return effect


def _argument(call: ast.Call, position: int, name: str) -> ast.expr | None:
    named = (keyword.value for keyword in call.keywords if keyword.arg in (name, None))
    return call.args[position] if position < len(call.args) else next(named, None)


def _general_effect(function: Any) -> Effect | None:
    if getattr(function, "_ast_tools_pure", False):  # a function of `ast_tools.random`
        return FRESH
    if isinstance(function, syntax.Import) and function.name in ("local_empty", "local_zeros"):
        return _READS_SHAPE
    if isinstance(function, syntax.Import) and function.module.endswith(".index_maps"):
        return of_runtime(function)
    if packing.exported_name(function) == "bitcast":
        return _VIEW
    owner = getattr(function, "__self__", None)
    if (
        packing.exported_name(function) in ("pack", "Packed")
        or packing.exported_name(type(owner)) == "Packed"
    ):
        return FRESH
    name = getattr(function, "__name__", "")
    if isinstance(function, type) and issubclass(function, tuple | BaseException):
        return PURE
    if objects.is_container_class(function) or objects.is_container_class(owner):
        return Effect(fresh=name.startswith("empty"))
    if objects.is_exported_by(function, "builtins"):
        return _BUILTINS.get(name)
    if isinstance(function, np.ufunc):
        return Effect(
            writes=(*range(function.nin, function.nargs), "out"), fresh=True, overwrites=True
        )
    if objects.is_exported_by(function, "numpy.random", "random"):
        return Effect(writes=(0, "x") if name == "shuffle" else (), state="random")
    if objects.is_exported_by(function, "math", "cmath") or objects.is_numba_instance(
        function, "Type"
    ):
        return FRESH
    if objects.is_exported_by(function, "heapq"):
        return PURE if name in ("nlargest", "nsmallest") else Effect(writes=(0, "heap", "x"))
    if (
        objects.is_exported_by(function, "operator")
        and not name.endswith("item")
        and name != "call"
    ):
        in_place = name.startswith("i") and name not in _NOT_IN_PLACE
        return _CHANGES_FIRST if in_place else PURE
    if _is_numpy(function) and name not in _OPAQUE_NUMPY:
        known = _NUMPY.get(name, PURE)
        return replace(known, writes=(*known.writes, *_outputs(function)))
    return None


def _is_numpy(function: Any) -> bool:
    """A user's wrapper may carry the name and the module of one of NumPy's functions."""
    home = getattr(function, "__module__", None) or ""
    return home.partition(".")[0] == "numpy" and objects.is_exported_by(function, home, "numpy")


@cache
def _outputs(function: Any) -> tuple[int | str, ...]:
    if isinstance(function, type):
        return ()
    try:
        names = list(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # A C function has no signature. Its `out` is third or fourth.
        shaped = function.__name__ in ("empty", "zeros", "array", "where", "arange")
        return () if shaped else (2, 3, "out")
    return (names.index("out"), "out") if "out" in names else ()


def of_method(owner: Type, call: ast.Call) -> Effect | None:
    assert isinstance(call.func, ast.Attribute)
    name = call.func.attr
    if objects.is_encoding(owner):  # Its methods are `zeros`, `nbytes` and `offset`.
        return FRESH
    if owner.is_immutable:
        # A function that is reached through a module or a class may do anything.
        return None if objects.has_numba_class(owner, "Module", "Callable") else PURE
    if objects.has_numba_class(owner, "NumPyRandomGeneratorType"):
        return Effect(writes=(0, 1), state="random")
    builtin = objects.has_numba_class(owner, "DictType", "Set", "SetType")
    if owner.kind not in ("array", "list") and not builtin:
        return None
    if name in _CHANGING_METHODS.split():
        return Effect(writes=(0,))
    if owner.kind == "array":
        effect = _ARRAY_METHODS.get(name)
        return effect and _refine(call, None, effect)
    return PURE if name in _READING_METHODS else None
