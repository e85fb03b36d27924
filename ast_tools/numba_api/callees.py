"""These queries ask Numba what a call in compiled code runs, which the source does not show.

Numba freezes a function's globals when it compiles it, and gives it the `fastmath` and error model
of its first caller. Every later caller links to that code. A call may also run an `@overload` or an
`@intrinsic` in place of the function's body.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core import compiler, event, ir, types
from numba.core.ccallback import CFunc
from numba.core.cpu_options import FastMathOptions
from numba.core.extending import _Intrinsic
from numba.core.registry import CPUDispatcher
from numba.np.ufunc.dufunc import DUFunc
from numba.stencils.stencil import StencilFunc

from ast_tools.numba_api.internals import constant_type


class Flags(NamedTuple):
    """The options that change what a function's statements mean."""

    fastmath: bool | frozenset[str]
    error_model: str
    boundscheck: bool


def fastmath_of(options: Any) -> bool | frozenset[str]:
    """Convert any of Numba's forms of `fastmath` to True, False or a set of flags."""
    chosen = frozenset(FastMathOptions(options).flags)
    if chosen == {"fast"}:
        return True
    return chosen or False


def flags_of(result: Any) -> Flags | None:
    """Return the flags of a compile result, or None if it came from a disk cache, without them."""
    context = result.target_context
    if result.metadata is None or context.error_model is None:
        return None
    model = "python" if context.error_model.raise_on_fp_zero_division else "numpy"
    return Flags(fastmath_of(context.fastmath), model, bool(context.enable_boundscheck))


def frozen_globals(result: Any) -> dict[str, object]:
    """Return the globals and closure values in the IR of a compile result, if Numba kept the IR."""
    own = getattr(getattr(result.type_annotation, "func_id", None), "code", None)
    if own is None:
        return {}
    lines = {line for *_, line in own.co_lines()}  # Reads on other lines are an inlined callee's.
    return {
        read.name: read.value
        for read in _outer_reads(result.type_annotation.blocks)
        if read.loc.filename == own.co_filename and read.loc.line in lines
    }


def stencil_definition(value: object) -> tuple[FunctionType, dict[str, Any], dict[str, Any]] | None:
    """Return the function, outer values and options of a `@stencil`, or None for any other value.

    The decorator translates the function at once, so the outer values are those of that moment.
    """
    if not isinstance(value, StencilFunc):
        return None
    frozen = {read.name: read.value for read in _outer_reads(value.kernel_ir.blocks)}
    return value.kernel_ir.func_id.func, frozen, dict(value.options)


def _outer_reads(blocks: Mapping[int, Any]) -> list[Any]:
    values = (assign.value for block in blocks.values() for assign in block.find_insts(ir.Assign))
    return [value for value in values if isinstance(value, ir.Global | ir.FreeVar)]


def definition_of(value: Any) -> tuple[Any, ...] | None:
    """Return all that defines an `@intrinsic`, `@vectorize`, `@stencil` or `@cfunc`, or None."""
    if isinstance(value, _Intrinsic):
        return value._defn, value._prefer_literal, value._ctor_kwargs
    if isinstance(value, CFunc):  # Compiled code calls it by address.
        return (vars(value)["_sig"],)
    # Without stated signatures (`_frozen`), the ufunc loop that runs depends on earlier calls.
    if DUFunc in type(value).__mro__ and value._frozen:
        core = value._dispatcher
        stored = [*map(hash_of_code, core.overloads.values())] if core.cache.cache_path else None
        return core.py_func, core.targetoptions, value.types, stored
    return stencil_definition(value)


def compiled_parts(value: Any) -> list[tuple[Any, list[Any]]]:
    """Return the function and compile results of a `@vectorize`, if `definition_of` lacks them."""
    if DUFunc not in type(value).__mro__ or value._dispatcher.cache.cache_path:
        return []
    return [(value._dispatcher.py_func, list(value._dispatcher.overloads.values()))]


def code_addresses(value: object) -> list[int]:
    return [value.address or 0] if isinstance(value, CFunc) else []


def parts_of_class(kind: Any) -> tuple[Any, ...] | None:
    """Return all that defines the type of a jitclass, or None for any other type."""
    if isinstance(kind, types.DeferredType):
        return (kind.get(),)
    if not isinstance(kind, types.ClassType):
        return None
    members = kind.struct, kind.jit_methods, kind.jit_props, kind.jit_static_methods
    return kind.class_name, *map(dict, members)


def hash_of_code(result: Any) -> str:
    """Hash the LLVM of a compile result, which is the same after Numba's cache has stored it."""
    module = result.library._get_module_for_linking()
    text = "".join(sorted(map(str, (*module.functions, *module.global_variables))))
    return hashlib.sha256(re.sub(r"; preds = .*", "", text).encode()).hexdigest()


def has_own_pipeline(dispatcher: Any) -> bool:
    """Return whether a dispatcher has a `pipeline_class` other than Numba's or `njit`'s hook."""
    if hasattr(dispatcher, "_own_pipeline"):
        return dispatcher._own_pipeline is not None
    return dispatcher._compiler.pipeline_class is not compiler.Compiler


def overloads_of(function: object) -> list[tuple[Any, Any]]:
    """Return the `@overload` functions that are registered for a function, with their options."""
    return [
        (getattr(template, "_overload_func", template), getattr(template, "_jit_options", None))
        for template in _templates(function)
    ]


def is_jitable(function: object) -> bool:
    """Return whether Numba knows a function through `register_jitable`, and in no other way."""
    # `register_jitable` adds an overload that returns the function itself, for any arguments.
    found = [implementation for implementation, _ in overloads_of(function)]
    return bool(found) and all(
        each.__module__ == "numba.core.extending" and each(None) is function for each in found
    )


def overload_dispatchers(
    function: object,
) -> Iterator[tuple[Sequence[Any], Mapping[str, Any], Any]]:
    """Yield the positional types, keyword types and dispatcher of each `@overload` used so far."""
    for template in _templates(function):
        for key, cached in getattr(template, "_impl_cache", {}).items():
            if cached and cached[0] is not None:
                yield key[1], dict(key[2]), cached[0]


def overload_for(function: object, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Return the Python function that an `@overload` gave for these types, or None if in doubt.

    Numba tries types without their literal values first, unless a template prefers literals.
    """
    if any(getattr(template, "prefer_literal", False) for template in _templates(function)):
        return None
    wanted = [*map(types.unliteral, arguments)], keywords
    found = [
        dispatcher.py_func
        for positional, named, dispatcher in overload_dispatchers(function)
        if ([*positional], named) == wanted
    ]
    is_certain = len({each.__code__ for each in found}) == 1
    return found[-1] if is_certain and isinstance(found[-1], FunctionType) else None


def _templates(function: object) -> Sequence[Any]:
    return getattr(constant_type(function), "templates", ())


def after_each_compilation(action: Callable[[Any, Any], None]) -> None:
    """Call `action(dispatcher, result)` whenever Numba has compiled a function for the CPU."""

    class Listener(event.Listener):
        def on_start(self, happening: Any) -> None:
            pass

        def on_end(self, happening: Any) -> None:
            dispatcher = happening.data["dispatcher"]
            if isinstance(dispatcher, CPUDispatcher):
                if result := dispatcher.overloads.get(tuple(happening.data["args"])):
                    action(dispatcher, result)

    event.register("numba:compile", Listener())
