"""What Numba knows of a function that it has compiled, which the function's source does not show.

Numba freezes a function's globals when it compiles it, and gives it the `fastmath` and error model
of its first caller. Every later caller links to that code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core import compiler, event, ir, types
from numba.core.registry import CPUDispatcher

from ast_tools.numba_api.internals import constant_type


class Flags(NamedTuple):
    """The options that change what a function's statements mean."""

    fastmath: bool | frozenset[str]
    error_model: str
    boundscheck: bool


def fastmath_of(options: Any) -> bool | frozenset[str]:
    """Numba's `FastMathOptions`, as `jit` takes them."""
    chosen = frozenset(getattr(options, "flags", ()))
    return chosen == {"fast"} or chosen or False


def flags_of(compiled: Any) -> Flags | None:
    """None for code that came from Numba's disk cache, which does not keep them."""
    context = compiled.target_context
    if compiled.metadata is None or context.error_model is None:
        return None
    model = "python" if context.error_model.raise_on_fp_zero_division else "numpy"
    return Flags(fastmath_of(context.fastmath), model, bool(context.enable_boundscheck))


def frozen_globals(compiled: Any) -> dict[str, object]:
    """The globals and closure values in Numba's IR of the function, if it has kept that."""
    blocks = getattr(compiled.type_annotation, "blocks", {}).values()
    values = (assign.value for block in blocks for assign in block.find_insts(ir.Assign))
    own = getattr(getattr(compiled.type_annotation, "func_id", None), "code", None)
    return {
        value.name: value.value
        for value in values
        if isinstance(value, ir.Global | ir.FreeVar)
        if own and value.loc.filename == own.co_filename
        if any(line == value.loc.line for *_, line in own.co_lines())  # not an inlined callee's
    }


def has_own_pipeline(dispatcher: Any) -> bool:
    """Whether the user's `pipeline_class` compiles it."""
    if hasattr(dispatcher, "_own_pipeline"):
        return dispatcher._own_pipeline is not None
    return dispatcher._compiler.pipeline_class is not compiler.Compiler


def overload_dispatchers(
    function: object,
) -> Iterator[tuple[Sequence[Any], Mapping[str, Any], Any]]:
    """What the `@overload`s of a function have given so far: for which types, which dispatcher."""
    for template in getattr(constant_type(function), "templates", ()):
        for key, made in getattr(template, "_impl_cache", {}).items():
            if made and made[0] is not None:
                yield key[1], dict(key[2]), made[0]


def overload_for(function: object, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """The one Python function that Numba has taken from an `@overload` for these types, or None.

    Numba tries types without their literal values first, unless a template prefers those.
    """
    templates = getattr(constant_type(function), "templates", ())
    if any(getattr(template, "prefer_literal", False) for template in templates):
        return None
    wanted = [*map(types.unliteral, arguments)], keywords
    found = [
        made.py_func
        for positional, named, made in overload_dispatchers(function)
        if ([*positional], named) == wanted
    ]
    is_certain = len({each.__code__ for each in found}) == 1
    return found[-1] if is_certain and isinstance(found[-1], FunctionType) else None


def after_each_compilation(action: Callable[[Any, Any], None]) -> None:
    """Call `action(dispatcher, compiled)` whenever Numba has compiled a function for the CPU."""

    class Listener(event.Listener):
        def on_start(self, happening: Any) -> None:
            pass

        def on_end(self, happening: Any) -> None:
            dispatcher = happening.data["dispatcher"]
            if isinstance(dispatcher, CPUDispatcher):
                if compiled := dispatcher.overloads.get(tuple(happening.data["args"])):
                    action(dispatcher, compiled)

    event.register("numba:compile", Listener())
