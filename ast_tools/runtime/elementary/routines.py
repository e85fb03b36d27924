"""This module turns traced definitions into LLVM functions, called routines.

A routine is compiled once for each format and width, however often a kernel calls it. It is never
inlined, so the caller's `fastmath` cannot reach inside. It is declared pure, so LLVM merges equal
calls and moves them out of loops. Its scalar form names its vector forms, for LLVM's vectorizer.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from ast_tools.host.target import Host
from ast_tools.runtime.elementary.values import Real, Trace, as_tuple, mangle

Definition = Callable[..., Any]  # from `Real`s to a `Real`, or to a tuple of them

_PURE = ("memory(none)", "nounwind", "willreturn", "speculatable")
_I32, _POINTER = ir.IntType(32), ir.IntType(8).as_pointer()
_KEPT = "llvm.compiler.used"
# Even with AVX-512, LLVM's vectorizer keeps to this width on most CPUs.
_VECTORIZER_BYTES = 32


class Entry(NamedTuple):
    """A function to call, and the text of a module that defines it and all that it needs."""

    symbol: str
    signature: Any
    module: str


@functools.cache
def entry(definition: Definition, kind: Any, arity: int, machine: Host) -> Entry:
    """Define the function that a kernel calls, for arguments of the LLVM type `kind`.

    LLVM inlines this entry, but not the routines that it calls.
    """
    module, symbol = ir.Module(), f"{_symbol(definition, kind)}.entry"
    function = _define(module, symbol, definition, [kind] * arity, machine)
    _add_attributes(function, "alwaysinline")
    return Entry(symbol, function.ftype, str(module))


def routine(definition: Definition) -> Definition:
    """Compile a definition as a function of its own, on scalars or on one or two vector registers.

    Two registers share the cost of the call and of the constants, and hide each other's latency.
    """

    @functools.wraps(definition)
    def call(*arguments: Real) -> Any:
        trace = arguments[0].trace
        if not trace.lanes:
            return _emit_call(
                definition, arguments, lambda: _define_vector_forms(definition, arguments)
            )
        register = trace.machine.vector_bytes * 8 // arguments[0].width
        count = register if trace.lanes <= register else 2 * register
        if trace.lanes == count:
            return _emit_call(definition, arguments)
        return _call_in_groups(definition, arguments, count)

    return call


def _call_in_groups(definition: Definition, arguments: Sequence[Real], count: int) -> Any:
    """Call a routine on `count` lanes at a time, and concatenate the results.

    Spare lanes repeat the last one, so that they take no slow path of their own.
    """
    trace, parts = arguments[0].trace, []
    for first in range(0, trace.lanes, count):
        group = [min(lane, trace.lanes - 1) for lane in range(first, first + count)]
        parts.append(_emit_call(definition, [_shuffle(x, group) for x in arguments]))
    joined = [_concatenate(trace, column) for column in zip(*map(as_tuple, parts), strict=True)]
    return tuple(joined) if isinstance(parts[0], tuple) else joined[0]


def scalar_routine(definition: Definition) -> Definition:
    """Like `routine`, but called once for each lane. It takes one value, and returns a tuple."""

    @functools.wraps(definition)
    def call(x: Real) -> Any:
        trace, builder = x.trace, x.trace.builder
        if not trace.lanes:
            return _emit_call(definition, [x])
        scalar, vectors = Trace(builder, trace.machine, 0), None
        for lane in map(_I32, range(trace.lanes)):
            results = _emit_call(definition, [Real(scalar, builder.extract_element(x.llvm, lane))])
            pairs = zip(vectors or [x.llvm] * len(results), results, strict=True)
            vectors = [builder.insert_element(vector, one.llvm, lane) for vector, one in pairs]
        return tuple(Real(trace, vector) for vector in vectors or ())

    return call


def _define(
    module: Any, name: str, definition: Definition, kinds: Sequence[Any], machine: Host
) -> Any:
    """Trace the definition into a pure function, of which the linker keeps one copy."""
    # The return type is a placeholder, which is corrected below if tracing gives a tuple.
    function = ir.Function(module, ir.FunctionType(kinds[0], kinds), name)
    function.linkage = "linkonce_odr"
    _add_attributes(function, *_PURE)
    builder = ir.IRBuilder(function.append_basic_block())
    trace = Trace(builder, machine, getattr(kinds[0], "count", 0))
    result = definition(*(Real(trace, argument) for argument in function.args))
    if not isinstance(result, tuple):
        builder.ret(result.llvm)
        return function
    packed = ir.LiteralStructType([member.llvm.type for member in result])(ir.Undefined)
    for position, member in enumerate(result):
        packed = builder.insert_value(packed, member.llvm, position)
    builder.ret(packed)
    function.ftype.return_type = function.return_value.type = packed.type
    return function


def _add_attributes(function: Any, *attributes: str) -> None:
    set.update(function.attributes, attributes)  # llvmlite's own `add` knows only the older ones.


def _emit_call(
    definition: Definition,
    arguments: Sequence[Real],
    make_attribute: Callable[[], str] | None = None,
) -> Any:
    trace, values = arguments[0].trace, [argument.llvm for argument in arguments]
    function = _get_or_define(trace, definition, [value.type for value in values], make_attribute)
    result = trace.builder.call(function, values)
    if not isinstance(result.type, ir.LiteralStructType):
        return Real(trace, result)
    parts = (trace.builder.extract_value(result, n) for n in range(len(result.type)))
    return tuple(Real(trace, part) for part in parts)


def _get_or_define(
    trace: Trace,
    definition: Definition,
    kinds: Sequence[Any],
    make_attribute: Callable[[], str] | None = None,
) -> Any:
    module, name = trace.builder.module, _symbol(definition, kinds[0])
    if name not in module.globals:
        function = _define(module, name, definition, kinds, trace.machine)
        _add_attributes(function, "noinline", *([make_attribute()] if make_attribute else []))
    return module.globals[name]


def _symbol(definition: Definition, kind: Any) -> str:
    return f"ast_tools.{definition.__name__.lstrip('_')}.{mangle(kind)}"


def _define_vector_forms(definition: Definition, arguments: Sequence[Real]) -> str:
    """Define the forms that LLVM's vectorizer may call, and return an attribute listing them."""
    trace, element, arity = arguments[0].trace, arguments[0].element, len(arguments)
    module, bits = trace.builder.module, 8 * min(trace.machine.vector_bytes, _VECTORIZER_BYTES)
    lanes = bits // arguments[0].width
    forms = [_get_or_define(trace, definition, [ir.VectorType(element, lanes)] * arity)]
    if arguments[0].width == 32:  # A loop that also has doubles gives a float32 half the lanes.
        kind = ir.VectorType(element, lanes // 2)
        name = f"{_symbol(definition, kind)}.padded"
        forms.append(
            _define(
                module,
                name,
                lambda *halves: _call_in_groups(definition, halves, lanes),
                [kind] * arity,
                trace.machine,
            )
        )
    for form in forms:
        _keep(module, form)
    scalar = _symbol(definition, element)
    entries = (f"_ZGV_LLVM_N{f.args[0].type.count}{'v' * arity}_{scalar}({f.name})" for f in forms)
    return f'"vector-function-abi-variant"="{",".join(entries)}"'


def _keep(module: Any, function: Any) -> None:
    """Stop LLVM from dropping a vector form, which nothing calls until the vectorizer runs."""
    kept = module.globals.pop(_KEPT, None)
    items = [*(kept.initializer.constant if kept else ()), function.bitcast(_POINTER)]
    kind = ir.ArrayType(_POINTER, len(items))
    if kept is None:
        kept = ir.GlobalVariable(module, kind, _KEPT)
        kept.linkage, kept.section = "appending", "llvm.metadata"
    module.globals[_KEPT] = kept
    kept.value_type, kept.initializer = kind, kind(items)


def _shuffle(x: Real, lanes: Sequence[int], other: Real | None = None) -> Real:
    builder, order = x.trace.builder, ir.VectorType(_I32, len(lanes))(list(lanes))
    chosen = builder.shuffle_vector(x.llvm, (x if other is None else other).llvm, order)
    return Real(Trace(builder, x.trace.machine, len(lanes)), chosen)


def _concatenate(trace: Trace, parts: Sequence[Real]) -> Real:
    """Return the first `trace.lanes` lanes of the parts, laid end to end."""
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [_shuffle(a, range(2 * a.trace.lanes), b) for a, b in pairs]
    return _shuffle(parts[0], range(trace.lanes))
