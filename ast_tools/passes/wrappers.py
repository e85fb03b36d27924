"""This module puts a rewritten function inside existing wrappers, without decorating it again."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from ast_tools.compiler.frontend.source import bytecode

_FORWARDER_FILE = "<forwarder>"
_MAX_WRAPPER_DEPTH = 16


def _referents(value: Any) -> Iterator[Any]:
    for name in ("__wrapped__", "fget", "fset", "fdel", "func"):
        with contextlib.suppress(AttributeError):
            yield object.__getattribute__(value, name)  # A proxy's `__getattr__` could do anything.
    for cell in value.__closure__ or () if isinstance(value, FunctionType) else ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents
    with contextlib.suppress(AttributeError):
        yield from object.__getattribute__(value, "__dict__").values()


def layers(given: Any) -> Iterator[Any]:
    """Yield `given` and the callables that it may wrap, outermost first."""
    seen, level = {id(given)}, [given]
    for _ in range(_MAX_WRAPPER_DEPTH):
        yield from level
        inner = [v for x in level if not isinstance(x, type | ModuleType) for v in _referents(x)]
        wrapping = (v for v in inner if callable(v) or hasattr(type(v), "__get__"))
        level = list({id(v): v for v in wrapping if id(v) not in seen}.values())
        seen.update(map(id, level))


def functions_in(given: Any) -> Iterator[FunctionType]:
    for layer in layers(given):
        if isinstance(layer, FunctionType) and layer.__code__.co_filename != _FORWARDER_FILE:
            yield layer


def is_method_of(function: FunctionType, owner: str) -> bool:
    """Return whether the function is a method of `owner`, and not a wrapper with a copied name."""
    path = function.__qualname__.split(".")
    return path[-2:] == [owner, function.__code__.co_name]


def is_compiled(given: Any, function: FunctionType) -> bool:
    """Return whether `given` is or wraps a kernel or an `@njit` dispatcher of `function`."""
    inner = (getattr(x, "__dict__", {}) for x in layers(given) if not isinstance(x, type))
    return any(attributes.get("py_func") is function for attributes in inner)


def redirect(old: FunctionType, new: FunctionType) -> FunctionType:
    """Make `old` behave as `new` for all its callers. Return whichever now runs the new code."""
    if _cell_ids(old) == _cell_ids(new):
        old.__code__, old.__annotations__ = new.__code__, new.__annotations__
        old.__defaults__, old.__kwdefaults__ = new.__defaults__, new.__kwdefaults__
        return old
    # A function's closure cannot be changed, so `old` has to forward its calls to `new`.
    free = old.__code__.co_freevars
    template = _compile_forwarder(len(free))
    constants = tuple(new if value is ... else value for value in template.co_consts)
    old.__code__ = template.replace(co_consts=constants, co_name=old.__code__.co_name)
    vars(old)["__wrapped__"] = new
    return new


def _cell_ids(function: FunctionType) -> list[int]:
    return list(map(id, function.__closure__ or ()))


@functools.cache
def _compile_forwarder(cells: int) -> CodeType:
    """Return code with `cells` closure variables that calls a placeholder, the constant `...`."""
    names = ", ".join(f"cell{at}" for at in range(cells))
    text = (
        f"def scope({names}):\n"
        " def forward(*args, **kwargs):\n"
        f"  {'nonlocal ' + names if cells else 'pass'}\n"
        "  target = ...\n"
        "  return target(*args, **kwargs)"
    )
    return list(bytecode.walk_code(compile(text, _FORWARDER_FILE, "exec")))[-1]


def rewrap(given: Any, old: FunctionType, new: FunctionType) -> Any:
    """Return a copy of the wrappers in `given`, with `new` inside them in place of `old`."""
    if given is old:
        return new
    if isinstance(given, staticmethod | classmethod):
        return type(given)(rewrap(given.__func__, old, new))
    inner = getattr(given, "__wrapped__", None)
    if isinstance(given, FunctionType) and given.__code__.co_filename == _FORWARDER_FILE:
        return rewrap(inner, old, new)
    cells = given.__closure__ or () if isinstance(given, FunctionType) else ()
    if not any(_has_value(cell, inner) for cell in cells):
        raise TypeError(
            f"apply_passes cannot copy {given!r} to put a new function inside it. "
            "Write apply_passes as a decorator, or apply it before wrapping the function."
        )
    rewritten = rewrap(inner, old, new)
    closure = tuple(CellType(rewritten) if _has_value(cell, inner) else cell for cell in cells)
    copy = FunctionType(given.__code__, given.__globals__, None, given.__defaults__, closure)
    copy.__kwdefaults__ = given.__kwdefaults__
    functools.update_wrapper(copy, given)
    vars(copy)["__wrapped__"] = rewritten
    return copy


def _has_value(cell: CellType, value: object) -> bool:
    with contextlib.suppress(ValueError):
        return cell.cell_contents is value
    return False
