"""Each of these decorators checks its arguments, and returns a kernel with one more step."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, overload

from ast_tools import limits, markers
from ast_tools.combinators import Blocks, Combinator, positive_integer
from ast_tools.kernel import Kernel, as_kernel
from ast_tools.steps import Request


class SupportsSignature(Protocol):
    """One of Numba's signatures, such as `float64(float64[:])`."""

    @property
    def return_type(self) -> Any: ...


P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
Size = int | Blocks | None
Signatures = str | tuple[Any, ...] | list[Any] | SupportsSignature
Locals = Mapping[str, Any] | None
_NUMBA_OPTIONS = {
    *"nopython forceobj looplift nogil parallel inline forceinline debug pipeline_class".split(),
    *"no_rewrites no_cpython_wrapper no_cfunc_wrapper _nrt".split(),
    *"_dbg_extend_lifetimes _dbg_optnone".split(),
}
_LARGEST_TILE = 2**40  # No loop is longer, and an index plus this cannot overflow.


class Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Kernel[P, R]: ...


def _add_step(kind: str, *fields: object, first: Any = None, declared: Any = None) -> Any:
    """Return a decorator that adds the step `kind` or, if `first` is a function, apply it.

    As for `njit`, `first` may instead be signatures. `declared` is Numba's `locals` option.
    """
    function, typing = _split_first_argument(first, declared)

    def decorate(function: Callable[..., Any], /) -> Kernel[..., Any]:
        kernel = as_kernel(function)._with_step(Request(kind, fields))
        return kernel._with_options(**typing) if typing else kernel

    return decorate if function is None else decorate(function)


def _split_first_argument(first: Any, declared: Any) -> tuple[Any, dict[str, Any]]:
    """Return the function, if `first` is one, and the settings `signatures` and `declared`."""
    typing: dict[str, Any] = {}
    if declared is not None:
        if not isinstance(declared, Mapping):
            raise TypeError(f"locals must map names to Numba's types, not {declared!r}")
        typing["declared"] = tuple(sorted(declared.items()))
    if not _is_signature(first):
        return first, typing
    from ast_tools.numba_api.dispatchers import parse_signature

    listed = first if isinstance(first, list) else [first]
    return None, {**typing, "signatures": tuple(map(parse_signature, listed))}


def _is_signature(value: object) -> bool:
    """Whether this is a signature or a list of them, and not a loop's name or a list of sizes."""
    if isinstance(value, str):
        return "(" in value or "," in value
    if isinstance(value, list) and value:
        return all(map(_is_signature, value))
    if isinstance(value, tuple) and value:
        return all(hasattr(member, "is_precise") for member in value)
    return hasattr(value, "return_type") and hasattr(value, "args")


def _is_function(value: object) -> bool:
    return callable(value) or isinstance(value, staticmethod)


def _check_name(value: object, what: str = "a loop's name") -> str:
    if _is_function(value):
        raise TypeError(
            "this decorator needs its arguments: call it, then decorate with the result"
        )
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {value!r}")
    stem, mark, number = value.partition("#")
    if not stem.isidentifier() or (mark and not (number.isdecimal() and int(number) > 0)):
        raise ValueError(f'{what} must be a variable, as in "i" or "i#2", not {value!r}')
    return value


def _check_path(value: object, what: str) -> str:
    """Accept a variable, or a member of one such as "state.place" or "outputs[0]"."""
    if isinstance(value, str) and re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*|\[-?\d+\])+", value):
        return value
    return _check_name(value, what)


def _check_names(values: Iterable[object], fewest: int, decorator: str) -> tuple[str, ...]:
    names = tuple(map(_check_name, values))
    if len(names) < fewest:
        raise TypeError(
            f"{decorator} needs the names of at least {fewest} loop{'s' * (fewest > 1)}"
        )
    if len(set(names)) < len(names):
        raise ValueError(f"{decorator} names a loop twice: {names}")
    return names


def _check_flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{what} must be True or False, not {value!r}")
    return value


def _check_choice(value: object, what: str, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"{what} must be {' or '.join(map(repr, choices))}, not {value!r}")
    return value


def _check_integer(value: Any, what: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an integer, not {value!r}")
    return operator.index(value)


def _check_tile_size(value: object) -> int:
    return min(positive_integer(value, "a tile's size"), _LARGEST_TILE)


def _check_length(value: object) -> int:
    return min(positive_integer(value, "a loop's length"), _LARGEST_TILE)


def _check_size(value: object) -> Size:
    return value if value is None or isinstance(value, Blocks) else _check_tile_size(value)


def _check_by_loop(
    sizes: object, read: Callable[[object], T], decorator: str
) -> tuple[tuple[str, T], ...]:
    if not isinstance(sizes, Mapping):
        raise TypeError(f'{decorator} takes sizes by loop, as in {{"i": 64}}, not {sizes!r}')
    if not sizes:
        raise ValueError(f"{decorator} needs the size of at least one loop")
    return tuple((_check_name(loop), read(size)) for loop, size in sizes.items())


@overload
def unroll_by(
    factor: int, /, loop: str | None = None, *, jam: bool = False, reassociate: bool = False
) -> Decorator: ...
@overload
def unroll_by(iterable: Iterable[T], /, factor: int) -> Iterable[T]: ...
def unroll_by(  # type: ignore[misc]  # The macro's factor arrives as `loop`.
    first: Any,
    /,
    loop: Any = None,
    *,
    jam: bool = False,
    reassociate: bool = False,
    factor: Any = None,
) -> Any:
    """Run a loop in batches of `factor` iterations, then the remainder.

    As a decorator, `@unroll_by(4)` unrolls every innermost loop, or those named `loop`. `jam` makes
    the copies of an outer loop share its inner loops. `reassociate` gives each copy its own partial
    float sum. As a macro, `for i in unroll_by(range(n), 4)` marks that one loop.
    """
    if isinstance(first, Iterable) and not isinstance(first, str):
        if (loop is not None and factor is not None) or jam or reassociate:
            raise TypeError("the macro is written unroll_by(iterable, factor)")
        positive_integer(loop if factor is None else factor, "the factor")
        return first  # Called in plain Python, the macro only checks its factor.
    if _is_function(first) or factor is not None:
        raise TypeError("unroll_by needs its factor first, as in @unroll_by(4)")
    count = positive_integer(first, "the factor")
    name = None if loop is None else _check_name(loop)
    flags = _check_flag(jam, "jam"), _check_flag(reassociate, "reassociate")
    return _add_step("UnrollBy", count, name, *flags)


vars(unroll_by)["_ast_tools_marker"] = markers.unroll_by


@overload
def tile_map(split: Callable[P, R], /) -> Kernel[P, R]: ...
@overload
def tile_map(
    split: Size | Mapping[str, Size] | Signatures = None,
    *,
    run: Literal["may", "must", "serial"] = "may",
    combine: Mapping[str, Combinator] | None = None,
    independent: Iterable[str] = (),
    locals: Locals = None,
    exact: bool = False,
) -> Decorator: ...
def tile_map(
    split: Any = None,
    *,
    run: Any = "may",
    combine: Any = None,
    independent: Any = (),
    locals: Any = None,
    exact: bool = False,
) -> Any:
    """Split a loop into tiles, run them on threads, and combine what they write.

    `split` is a size, `Blocks(count)`, or either for each named loop: `{"i": 64, "j": 128}`. With
    no loop named, it takes each nest's outermost loop that can run on threads. `run` is "may" (on
    Numba's threads), "serial", or "must" (a thread for each tile, so tiles can wait for others).
    `combine` states a variable's combinator where it cannot be inferred, and `independent` names
    arrays in which no two iterations share an element. `exact` refuses to regroup floats.
    """
    first = None
    if _is_function(split) or _is_signature(split):
        first, split = split, None
    if isinstance(split, str):
        raise TypeError(f'tile_map takes a size, or sizes by loop, as in {{"{split}": None}}')
    is_by_loop = isinstance(split, Mapping)
    sizes = _check_by_loop(split, _check_size, "tile_map") if is_by_loop else _check_size(split)
    if _check_choice(run, "run", "may", "must", "serial") == "must":
        _check_threads([size for _, size in sizes] if isinstance(sizes, tuple) else [sizes])
    if not isinstance(combine, Mapping | None):
        raise TypeError(f"combine must map names to combinators, not {combine!r}")
    stated = tuple(
        (_check_path(name, "a name in combine"), how) for name, how in (combine or {}).items()
    )
    for name, how in stated:
        if not isinstance(how, Combinator):
            raise TypeError(
                f"combine gives `{name}` as {how!r}, which is no combinator such as Overwrite()"
            )
    if not isinstance(independent, Iterable):
        raise TypeError(f"independent must hold names of arrays, not {independent!r}")
    given = [independent] if isinstance(independent, str) else independent
    apart = tuple(sorted(_check_path(name, "a name in independent") for name in given))
    if both := set(apart) & set(dict(stated)):
        raise ValueError(f"`{min(both)}` is in both combine and independent")
    exact = _check_flag(exact, "exact")
    return _add_step("TileMap", sizes, run, stated, apart, exact, first=first, declared=locals)


def _check_threads(sizes: list[Size]) -> None:
    threads = 1
    for size in sizes:
        if not isinstance(size, Blocks):
            raise ValueError('run="must" takes a thread for each tile, so split with Blocks(count)')
        threads *= size.count
    if threads > limits.MAX_THREADS:
        raise ValueError(
            f'run="must" would take {threads} threads; the limit is {limits.MAX_THREADS}'
        )


@overload
def parallel_sections(function: Callable[P, R], /) -> Kernel[P, R]: ...
@overload
def parallel_sections(
    signatures: Signatures | None = None,
    /,
    *,
    run: Literal["may", "must"] = "may",
    locals: Locals = None,
) -> Decorator: ...
def parallel_sections(function: Any = None, /, *, run: Any = "may", locals: Any = None) -> Any:
    """Run adjacent `with section():` blocks, and the arguments of `fork(...)`, side by side.

    With no marker in the function, independent loops and calls are found. Under `run="must"` each
    section has its own thread, and may wait on a `Signal` or a `Barrier`.
    """
    run = _check_choice(run, "run", "may", "must")
    return _add_step("ParallelSections", run, first=function, declared=locals)


def tile(sizes: Mapping[str, int], *, even: int | None = None) -> Decorator:
    """Block loops for the cache, on one thread. `{"i": 64}` makes `"i_outer"` and `"i_inner"`.

    With `even`, the call cuts the outermost of the loops into equal tiles, of a multiple of `even`.
    """
    multiple = 0 if even is None else min(positive_integer(even, "even"), _LARGEST_TILE)
    return _add_step("Tile", _check_by_loop(sizes, _check_tile_size, "tile"), multiple)


def reorder(*loops: str) -> Decorator:
    """Nest these loops in this order, outermost first."""
    return _add_step("Reorder", _check_names(loops, 2, "reorder"))


def fuse(*loops: str, shift: int = 0) -> Decorator:
    """Merge adjacent loops into one. Each runs `shift` iterations behind the one before it."""
    return _add_step("Fuse", _check_names(loops, 1, "fuse"), _check_integer(shift, "shift"))


def fuse_tiles(*loops: str, reassociate: bool = False, threads: bool = True) -> Decorator:
    """Fuse the nests from the first of these loops to the last, and contract their temporaries.

    Nests that read each other's neighbouring rows take turns on each tile of rows. `reassociate`
    lets threads share a float sum.
    """
    flags = _check_flag(threads, "threads"), _check_flag(reassociate, "reassociate")
    return _add_step("FuseTiles", _check_names(loops, 1, "fuse_tiles"), *flags)


def time_tile(
    loop: str,
    *,
    least_work: int = 0,
    rates: tuple[float, float] | None = None,
    threads: bool = True,
) -> Decorator:
    """Take several steps of a time loop on each band of rows, while that band is in the cache.

    If a step has fewer than `least_work` operations, the loop runs as it was written. `rates`
    are those of `cutoff`.
    """
    if not 0 <= _check_integer(least_work, "least_work") < 2**62:
        raise ValueError(f"least_work must be a number of operations, not {least_work}")
    fields = _check_flag(threads, "threads"), operator.index(least_work), _check_rates(rates)
    return _add_step("TimeTile", _check_name(loop), *fields)


def skew(loop: str, by: str, factor: int = 1) -> Decorator:
    """Shift `loop` by `factor` times the index of the outer loop `by`, for wavefronts."""
    if not 0 < abs(_check_integer(factor, "the factor")) < 2**31:
        raise ValueError(f"the factor must be a small integer other than 0, not {factor}")
    return _add_step("Skew", *_check_names((loop, by), 2, "skew"), operator.index(factor))


def vectorize(
    loop: str, lanes: int | None = None, *, reassociate: bool = False, min_trips: int | None = None
) -> Decorator:
    """Run `lanes` iterations of a loop at once, in vectors. `reassociate` allows float sums.

    With fewer than `min_trips` iterations, the loop runs as it was written.
    """
    if lanes is not None and (lanes := positive_integer(lanes, "lanes")) > limits.MAX_LANES:
        raise ValueError(f"lanes must be at most {limits.MAX_LANES}, not {lanes}")
    least = 0 if min_trips is None else positive_integer(min_trips, "min_trips")
    regroups = _check_flag(reassociate, "reassociate")
    return _add_step("Vectorize", _check_name(loop), lanes, regroups, least)


def flatten(loop: str) -> Decorator:
    """Inline a loop's helpers, and replace its tuples, views and small arrays by numbers."""
    return _add_step("Flatten", _check_name(loop))


def peel(loop: str) -> Decorator:
    """Peel a loop's first and last iterations, so that the rest need no clamp, wrap or test."""
    return _add_step("Peel", _check_name(loop))


def split(loop: str, at: str, offset: int = 0) -> Decorator:
    """Cut a loop in two where its index reaches that of the outer loop `at`, plus `offset`."""
    if abs(_check_integer(offset, "the offset")) >= 2**31:
        raise ValueError(f"the offset must be a small integer, not {offset}")
    return _add_step("Split", *_check_names((loop, at), 2, "split"), operator.index(offset))


def unswap(loop: str, *, least_bytes: int = 0) -> Decorator:
    """Unroll a loop that ends in `u, v = v, u`, if the buffers total `least_bytes` or more.

    Each buffer then keeps one name, so that other steps can tell the two apart.
    """
    if not 0 <= _check_integer(least_bytes, "least_bytes") < 2**62:
        raise ValueError(f"least_bytes must be a size in bytes, not {least_bytes}")
    return _add_step("Unswap", _check_name(loop), operator.index(least_bytes))


def collapse(outer: str, inner: str) -> Decorator:
    """Merge the two loops over the arrays' last two axes, such as pixels and colours, into one."""
    return _add_step("Collapse", *_check_names((outer, inner), 2, "collapse"))


def cutoff(
    loop: str,
    work: int,
    *,
    short: Iterable[Mapping[str, int]] = (),
    long: Mapping[str, int] | None = None,
    rates: tuple[float, float] | None = None,
) -> Decorator:
    """Run a nest as written when it has fewer than `work` operations. Put it below other steps.

    The nest also runs as written if, for some case in `short`, none of the loops is longer than its
    length in that case, or if some loop is longer than its length in `long`. With `rates`, the
    operations a nanosecond that the plain nest is expected to do within the cache and beyond it,
    real calls of both forms are timed where the rewrite is not clearly ahead, and the faster stays.
    """
    if isinstance(short, Mapping | str) or not isinstance(short, Iterable):
        raise TypeError(f'short takes a list of cases, as in [{{"j": 4}}], not {short!r}')
    cases = tuple(_check_by_loop(case, _check_length, "cutoff") for case in short)
    most = () if long is None else _check_by_loop(long, _check_length, "cutoff")
    name = _check_name(loop)
    least = min(positive_integer(work, "work"), 2**62)
    return _add_step("Cutoff", name, least, cases, most, _check_rates(rates))


def _check_rates(rates: object) -> tuple[float, ...]:
    if rates is None:
        return ()
    if not isinstance(rates, tuple | list) or [isinstance(x, Real) for x in rates] != [True] * 2:
        raise TypeError(f"rates takes two numbers, as in (12, 1.5), not {rates!r}")
    if not all(0 < rate < float("inf") for rate in rates):
        raise ValueError(f"rates must be positive and finite, not {rates!r}")
    return tuple(map(float, rates))


def specialize(loop: str, most: Mapping[str, int]) -> Decorator:
    """Version a nest: a copy runs when no loop is longer than its length in `most`.

    In the copy, loop `"i"` is named `"i_short"`, and LLVM can unroll the loops that `most` bounds.
    """
    name = _check_name(loop)
    return _add_step("Specialize", name, _check_by_loop(most, _check_length, "specialize"))


def stage(array: str, at: str) -> Decorator:
    """Hold the elements of `array` that an iteration of loop `at` uses in a buffer or registers."""
    return _add_step("Stage", _check_name(array, "the array's name"), _check_name(at))


@overload
def optimize(function: Callable[P, R], /) -> Kernel[P, R]: ...
@overload
def optimize(
    signatures: Signatures | None = None,
    /,
    *,
    reassociate: bool = False,
    threads: bool = True,
    locals: Locals = None,
) -> Decorator: ...
def optimize(
    function: Any = None, /, *, reassociate: bool = False, threads: bool = True, locals: Any = None
) -> Any:
    """Choose steps from the access patterns and this machine. `explain()` prints the choice.

    Results are bit-identical unless `reassociate` lets it regroup float sums. It never refuses.
    `threads=False` keeps to the calling thread.
    """
    fields = _check_flag(reassociate, "reassociate"), _check_flag(threads, "threads")
    return _add_step("Optimize", *fields, first=function, declared=locals)


@overload
def jit(function: Callable[P, R], /) -> Kernel[P, R]: ...
@overload
def jit(
    signatures: Signatures | None = None,
    /,
    *,
    fastmath: bool | set[str] | None = None,
    boundscheck: bool | None = None,
    error_model: Literal["python", "numpy"] | None = None,
    cache: bool | None = None,
    backend: Literal["numba", "python"] | None = None,
    math: Literal["libm", "vector"] | None = None,
    locals: Locals = None,
    **numbas: Any,
) -> Decorator: ...
def jit(
    function: Any = None,
    /,
    *,
    fastmath: Any = None,
    boundscheck: Any = None,
    error_model: Any = None,
    cache: Any = None,
    backend: Any = None,
    math: Any = None,
    locals: Any = None,
    **numbas: Any,
) -> Any:
    """Set compile options, anywhere in a stack; `None` inherits. Alone, expand macros and compile.

    `fastmath`, `boundscheck` and `error_model` are Numba's. `cache` is the disk cache, on by
    default. `backend="python"` runs the rewritten source in CPython, for `pdb`. Signatures and
    `locals` are Numba's too. With another of Numba's options, such as `nopython=True`, this stands
    in for `numba.jit`, and is `njit`.

    `math="vector"`, which `fastmath=True` implies, takes functions such as `exp` from our own
    library, which has vector forms; `"libm"` keeps the bits of `njit`.
    """
    from ast_tools.backend.settings import Settings

    options = {
        "fastmath": fastmath,
        "boundscheck": boundscheck,
        "error_model": error_model,
        "cache": cache,
        "backend": backend,
        "math": math,
    }
    if numbas:
        if unknown := {*numbas} - _NUMBA_OPTIONS:
            raise TypeError(f"jit() got an unexpected keyword argument {min(unknown)!r}")
        from ast_tools.dropin import numba_jit

        stated = {k: v for k, v in {**options, "locals": locals}.items() if v is not None}
        return numba_jit(function, **stated, **numbas)
    function, typing = _split_first_argument(function, locals)
    options.update(typing)
    Settings(**options)  # A bad option is reported here, before there is a function.

    def decorate(function: Callable[..., Any], /) -> Kernel[..., Any]:
        return as_kernel(function)._with_options(**options)

    return decorate if function is None else decorate(function)
