"""A launch runs a body for each index, or several functions side by side.

Every function here can be called from jitted code, where bodies are jitted too, and from CPython,
where they are any callables. The Python text of each is also the definition of its compiled form.

Nothing emits `prange` now. It stays because modules that were saved from `source()` import it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from numbers import Real
from typing import Any, TypeVar

from llvmlite import ir
from numba import TypingError, types
from numba import prange as prange

from ast_tools.limits import MIN_WORK
from ast_tools.numba_api import unwinding
from ast_tools.numba_api.extending import cgutils, inline_eagerly, mark_unaliased
from ast_tools.runtime.lowering import (
    I64,
    Emit,
    call_native,
    cast_to_int64,
    compiles_as,
    require_integers,
)
from ast_tools.runtime.native import engine, layout
from ast_tools.runtime.threads.launches import type_fork, type_run
from ast_tools.runtime.threads.python_threads import run_on_python_threads

__all__ = [
    "MIN_WORK",
    "checkpoint",
    "finish_part",
    "fork_may",
    "fork_must",
    "free_on_error",
    "hot",
    "last_setter",
    "merge_tree",
    "pool_shares",
    "prange",
    "run_may",
    "run_must",
    "run_pinned",
    "run_serial",
    "share",
]

T = TypeVar("T")
Body = Callable[..., Any]
Merge = Callable[[Any, Any], Any]


def merge_tree(merge: Callable[[T, T], T], values: Iterable[T]) -> T:
    """Merge neighbours in rounds, carrying an odd last value on to the next round.

    >>> merge_tree(lambda left, right: f"({left}{right})", "abcde")
    '(((ab)(cd))e)'
    """
    level = list(values)
    if not level:
        raise ValueError(layout.ERRORS["nothing_to_merge"][1])
    while len(level) > 1:
        merged = [merge(level[i - 1], level[i]) for i in range(1, len(level), 2)]
        level = merged + level[2 * len(merged) :]
    return level[0]


@compiles_as(partial(type_run, layout.SERIAL))
def run_serial(body: Body, count: int, args: tuple[Any, ...], merge: Merge | None = None) -> Any:
    """Run `body(index, *args)` for each index in `range(count)`, in order, on this thread.

    With `merge`, return the bodies' results as `merge_tree` joins them.
    """
    if merge is not None:
        return merge_tree(merge, [body(index, *args) for index in range(count)])
    for index in range(count):
        body(index, *args)
    return None


@compiles_as(partial(type_run, layout.MAY))
def run_may(
    body: Body, count: int, args: tuple[Any, ...], work: float, merge: Merge | None = None
) -> Any:
    """Like `run_serial`, but compiled code uses Numba's threads if `work` is `MIN_WORK` or more.

    Of several exceptions, that of the lowest index is raised.
    """
    return run_serial(body, count, args, merge)


@compiles_as(partial(type_run, layout.MUST))
def run_must(body: Body, count: int, args: tuple[Any, ...], merge: Merge | None = None) -> Any:
    """Like `run_serial`, but with a thread for each index, so that bodies can wait for others."""
    results = run_on_python_threads(lambda index: body(index, *args), int(count))
    return None if merge is None else merge_tree(merge, results)


@compiles_as(partial(type_run, layout.PINNED))
def run_pinned(body: Body, count: int, args: tuple[Any, ...], merge: Merge | None = None) -> Any:
    """Like `run_may`, but each index runs on the thread that Numba gives that share of a `prange`.

    The threads are used however little work there is.
    """
    return run_serial(body, count, args, merge)


def _type_pool_shares(typing_context: Any, iterations: Any) -> tuple[Any, Emit]:
    require_integers("pool_shares", iterations)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        count = cgutils.alloca_once_value(builder, I64(1))
        (total,) = cast_to_int64(context, builder, signature, values)
        call_native(context, builder, "pool_shares", [total, count])
        return builder.load(count)

    return types.int64, emit


@compiles_as(_type_pool_shares)
def pool_shares(iterations: int) -> int:
    """Return the number of shares that Numba cuts a `prange` of this length into.

    That is one for each thread, or more under `set_parallel_chunksize`. In CPython it is one.
    """
    return 1


def _bind_sections(items: tuple[Any, ...]) -> list[Callable[[], Any]]:
    if len(items) % 2:
        raise TypeError("a fork takes a tuple of arguments after each function")
    return [partial(items[i], *items[i + 1]) for i in range(0, len(items), 2)]


@compiles_as(partial(type_fork, layout.MAY))
def fork_may(*items: Any) -> tuple[Any, ...]:
    """`fork_may(f, f_args, g, g_args)` is `(f(*f_args), g(*g_args))`, perhaps side by side.

    An optional last argument counts their operations. Below `MIN_WORK`, they use no other thread.
    """
    if items and isinstance(items[-1], Real):
        items = items[:-1]
    return tuple([section() for section in _bind_sections(items)])


@compiles_as(partial(type_fork, layout.MUST))
def fork_must(*items: Any) -> tuple[Any, ...]:
    """Like `fork_may`, but with a thread for each function."""
    sections = _bind_sections(items)
    return tuple(run_on_python_threads(lambda index: sections[index](), len(sections)))


def _type_share(typing_context: Any, index: Any, count: Any, total: Any) -> tuple[Any, Emit]:
    require_integers("share", index, count, total)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        index, count, total = cast_to_int64(context, builder, signature, values)

        def larger(a: ir.Value, b: ir.Value) -> ir.Value:
            return builder.select(builder.icmp_signed(">", a, b), a, b)

        count, total = larger(count, I64(1)), larger(total, I64(0))
        size, extra = builder.udiv(total, count), builder.urem(total, count)

        def start(part: ir.Value) -> ir.Value:
            longer = builder.select(builder.icmp_signed("<", part, extra), part, extra)
            return builder.add(builder.mul(part, size), longer)

        bounds = [start(index), start(builder.add(index, I64(1))), I64(1)]
        value_type = context.get_value_type(signature.return_type)
        return cgutils.make_anonymous_struct(builder, bounds, value_type)

    return types.range_state64_type, emit


@compiles_as(_type_share)
def share(index: int, count: int, total: int) -> range:
    """Cut `total` tiles into `count` parts, longer ones first, and return part number `index`.

    >>> [share(index, 3, 8) for index in range(3)]
    [range(0, 3), range(3, 6), range(6, 8)]
    """
    index = int(index)
    size, extra = divmod(max(int(total), 0), max(int(count), 1))
    return range(index * size + min(index, extra), (index + 1) * size + min(index + 1, extra))


def _type_hot(typing_context: Any, *names: Any) -> tuple[Any, Emit]:
    if not all(isinstance(name, types.StringLiteral) for name in names):
        raise TypingError("hot takes the names of parameters, as literal strings")

    def emit(context: Any, builder: ir.IRBuilder, *_: Any) -> None:
        mark_unaliased(builder, [name.literal_value for name in names])
        inline_eagerly(builder)

    return types.none, emit


@compiles_as(_type_hot)
def hot(*unaliased: str) -> None:
    """Compile the calling function as Numba does the body of a `prange`. Call it at the top.

    LLVM then inlines larger callees, and treats the named parameters as `noalias`: they share no
    written memory with anything else.
    """


def _type_finish_part(typing_context: Any, states: Any, *_: Any) -> tuple[Any, Emit]:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        data = context.make_array(states)(context, builder, values[0]).data
        state = builder.select(values[2], I64(layout.SET), I64(layout.UNSET))
        builder.store_atomic(state, builder.gep(data, [values[1]]), "seq_cst", 8)

    return types.none, emit


@compiles_as(_type_finish_part)
def finish_part(states: Any, part: int, has_set: bool) -> None:
    """Record for `last_setter` that a part is done, and whether it assigned the variable."""
    states[part] = layout.SET if has_set else layout.UNSET


def _type_last_setter(typing_context: Any, states: Any, part: Any) -> tuple[Any, Emit]:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        data = context.make_array(states)(context, builder, values[0]).data
        found = cgutils.alloca_once_value(builder, I64(-1))
        call_native(context, builder, "last_setter", [data, values[1], found])
        return builder.load(found)

    return types.int64, emit


@compiles_as(_type_last_setter)
def last_setter(states: Any, part: int) -> int:
    """Return the last part before `part` that assigns a variable, or -1.

    Compiled code waits for earlier parts to finish, as far back as it needs to look.
    """
    return next((at for at in reversed(range(part)) if states[at] == layout.SET), -1)


def _type_free_on_error(typing_context: Any, array: Any) -> tuple[Any, Emit]:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> None:
        if type(array) is types.Array:
            unwinding.free_on_error(context, builder, array, values[0])

    return types.none, emit


@compiles_as(_type_free_on_error)
def free_on_error(array: Any) -> None:
    """Free `array`, a part's private copy, if the calling part raises."""


def _type_checkpoint(typing_context: Any) -> tuple[Any, Emit]:
    return types.none, lambda context, builder, *_: call_native(context, builder, "checkpoint", [])


@compiles_as(_type_checkpoint)
def checkpoint() -> None:
    """End the calling body if Ctrl-C has arrived, or its launch has failed at a lower index."""
    engine.call_or_raise("checkpoint")
