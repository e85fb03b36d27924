"""The oracle answers the frontend's questions on types and callees by asking Numba."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import numba
import numpy as np
from numba import types

from ast_tools.backend import callees, origins
from ast_tools.backend.helpers import Helpers, compile_definition, inherited_flags, semantic_flags
from ast_tools.backend.settings import Recipe
from ast_tools.compiler.frontend.oracle import Inferred, Undeclarable
from ast_tools.compiler.frontend.source.capture import Captured
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import NONE, Kind, Type
from ast_tools.compiler.normalize.passes import Declarations
from ast_tools.compiler.options import Options, implied_math
from ast_tools.numba_api import callees as numba_callees
from ast_tools.numba_api import dispatchers, internals
from ast_tools.numba_api.deferred import code_identity
from ast_tools.numba_api.inference import variable_types

_CONSTANTS = (
    types.NoneType, types.UnicodeType, types.StringLiteral, types.DTypeSpec, types.Module,
    types.Function, types.Dispatcher, types.RecursiveCall, types.ExceptionClass,
    types.NamedTupleClass, types.EnumClass, types.EnumMember, types.NPDatetime, types.NPTimedelta,
    types.EllipsisType,
)  # fmt: skip

# The types in each compiled callee, by the identity of its code. That code has frozen its
# globals and its own callees, so the types hold for every caller, for as long as the code lives.
_CALLEE_TYPES: WeakKeyDictionary[object, dict[object, Inferred]] = WeakKeyDictionary()


class NumbaOracle:
    """The `frontend.oracle.Oracle` for one specialisation of a kernel.

    Any call of `kernel` is treated as recursion. `declared` is Numba's `locals` option.
    """

    def __init__(
        self,
        options: Options | None = None,
        kernel: object = None,
        declared: Mapping[str, Any] | None = None,
    ) -> None:
        self._options, self._kernel, self._declared = options or Options(), kernel, declared or {}
        self._helpers = Helpers(self._options, kernel)
        self._compiled: dict[tuple[object, tuple[Type, ...]], object] = {}  # a callee's code
        self._literal_types: dict[tuple[type, object], Type] = {}

    def helpers(self) -> Helpers:
        """Return the helper copies. Recursive ones call an old probe, so they are replaced."""
        if self._helpers.is_recursive:
            self._helpers = Helpers(self._options, self._kernel)
        return self._helpers

    def infer(
        self,
        tree: ast.FunctionDef,
        captured: Captured,
        arguments: Sequence[Type],
        declared: Mapping[str, Type] | None = None,
    ) -> Inferred:
        code = compile_definition(tree, captured.filename)
        natives = tuple(map(native_type, arguments))
        compiled = self._compiled.get((captured.function, tuple(arguments)))
        known = {} if compiled is None else _CALLEE_TYPES.setdefault(compiled, {})
        key = code, natives, semantic_flags(self._helpers.flags)
        if key not in known:
            known[key] = self._infer(tree, code, captured, arguments, declared)
        return known[key]

    def _infer(
        self,
        tree: ast.FunctionDef,
        code: CodeType,
        captured: Captured,
        arguments: Sequence[Type],
        declared: Mapping[str, Type] | None,
    ) -> Inferred:
        named = {node.target.id for node in syntax.walk(tree) if isinstance(node, ast.NamedExpr)}
        is_kernel = captured.function is getattr(self._kernel, "py_func", None)
        with internals.compiling():
            internals.load_extensions()
            helpers = self.helpers()
            stated = {name: native_type(type_) for name, type_ in (declared or {}).items()}
            if is_kernel:
                stated = {**self._declared}
            probe = helpers.make_dispatcher(code, {}, helpers.flags, stated, captured.function)
            helpers.self_reference.dispatcher = probe
            helpers.fill_scope(probe, captured.lookup)
            if helpers.is_recursive and not is_kernel:
                # A helper that is typed on its own sees the kernel as the plain function.
                plain = self._kernel.py_func  # type: ignore[attr-defined]
                helpers.self_reference.dispatcher = helpers.resolve(plain, helpers.flags)
            inferred = variable_types(probe, tuple(map(native_type, arguments)), named)
        variables = {*code.co_varnames, *code.co_cellvars}
        merged: dict[str, dict[Type, None]] = {}
        for version, native in inferred.types.items():
            name = version.partition(".")[0]  # `x.1` is an SSA version of `x`.
            if name in variables and not version.startswith("arg."):
                merged.setdefault(name, {})[plain_type(native)] = None
        return Inferred({name: tuple(found) for name, found in merged.items()}, inferred.fused)

    def declarations(self, callee: object, arguments: Sequence[Type]) -> Declarations:
        if callee is None:
            is_kernel = not isinstance(self._kernel, internals.CPUDispatcher)
            return Declarations(variables=_plain_types(self._declared), takes_numpy=is_kernel)
        signatures: Sequence[Any] = ()
        if isinstance(callee, Recipe) and not isinstance(callee, internals.CPUDispatcher):
            declared, signatures = dict(callee._settings.declared), callee._settings.signatures
            options = callee._settings.options()
            # It has its own options in that its steps must apply.
            stated = Declarations(options=options, has_own_options=True, takes_numpy=True)
        elif isinstance(callee, internals.CPUDispatcher):
            if callee.targetoptions.get("inline") == "always":
                return Declarations()  # Numba inlines it, and ignores its other options.
            declared, signatures = callee.locals, dispatchers.fixed_signatures(callee)
        elif internals.constant_type(callee) is None:
            return Declarations()
        else:  # Numba compiles a `register_jitable` function once for each caller's flags.
            copies = [each for *_, each in numba_callees.overload_dispatchers(callee)]
            results = [result for each in copies for result in each.overloads.values()]
            found = callees.frozen_state(callee, results)
            if found.is_stale:
                raise Undeclarable
            return Declarations(scope=found.scope, has_own_options=True)
        parameters, result = self._choose_signature(signatures, arguments)
        if isinstance(callee, internals.CPUDispatcher):
            stated = self._compiled_declarations(callee, parameters or arguments)
        # Inlined in CPython, a cast to a declared type raises where compiled code wraps round.
        differs = bool(signatures or declared) and self._options.backend == "python"
        differs |= result is not None and not result.is_number and result != NONE
        return replace(
            stated,
            parameters=parameters,
            result=result,
            variables=_plain_types(declared),
            has_own_options=differs or stated.has_own_options,
            is_looser=stated.is_looser and not differs,
        )

    def _choose_signature(
        self, signatures: Sequence[Any], arguments: Sequence[Type]
    ) -> tuple[Sequence[Type], Type | None]:
        """Return the parameter and result types of the stated signature that a call takes."""
        if not signatures:
            return (), None
        chosen = dispatchers.best_signature(signatures, tuple(map(native_type, arguments)))
        if chosen is None:
            raise Undeclarable
        parameters, result = tuple(map(plain_type, chosen.args)), plain_type(chosen.return_type)
        pairs = zip(arguments, parameters, strict=True)
        if any(old != new and new.kind == "tuple" for old, new in pairs) or _may_truncate(result):
            raise Undeclarable
        return parameters, result

    def _compiled_declarations(self, callee: Any, parameters: Sequence[Type]) -> Declarations:
        """Return the scope and the options of the code that a call of this dispatcher runs."""
        ours = semantic_flags(self._helpers.flags)
        scope: Mapping[str, object] = {}
        has_own_math = False
        # Inlining would take away the callee's threads, or overrule its own `inline` cost model.
        differs = bool(callee.targetoptions.get("parallel"))
        differs |= callable(callee.targetoptions.get("inline"))
        if isinstance(callee, Recipe):
            differs |= callee._settings.math not in (None, self._options.math)
        if not self._helpers.is_shared(callee):
            flags = semantic_flags(inherited_flags(callee, self._helpers.flags))
        else:
            compilations = [
                compiled
                for given, compiled in callee.overloads.items()
                if [*map(plain_type, given)] == [*parameters]
            ]
            found = callees.frozen_state(callee.py_func, compilations)
            if found.is_stale or numba_callees.has_own_pipeline(callee):
                raise Undeclarable
            if found.is_confirmed and self._options.shares_callees:
                self._compiled[callee.py_func, tuple(parameters)] = code_identity(compilations[0])
            flags, scope = found.flags or ours._replace(error_model="python"), found.scope
            differs |= found.flags is None or not found.is_confirmed
            has_own_math = implied_math(flags.fastmath) != self._options.math and not (
                isinstance(callee, Recipe) and callee._settings.math == self._options.math
            )
        is_looser = (
            not (differs or ours.fastmath) and flags._replace(fastmath=ours.fastmath) == ours
        )
        return Declarations(
            scope=scope,
            options=replace(self._options, **flags._asdict()),
            has_own_options=differs or has_own_math or flags != ours,
            is_looser=is_looser and bool(flags.fastmath),
        )

    def is_optimized(self, callee: object) -> bool:
        if not (isinstance(callee, Recipe) and isinstance(callee, internals.CPUDispatcher)):
            return False
        # A function that asks to be inlined has no rewrite in its callers. One with signatures may
        # have been rewritten for any layout, where a caller knows that its arrays are contiguous.
        options = callee.targetoptions
        is_inlined = options.get("inline", "never") != "never" or options.get("forceinline")
        is_usual = not (is_inlined or dispatchers.fixed_signatures(callee))
        return is_usual and self._helpers.is_shared(callee)

    def stencil(self, value: object) -> tuple[FunctionType, dict[str, Any], dict[str, Any]] | None:
        return numba_callees.stencil_definition(value)

    def type_of(self, value: object) -> Type:
        if isinstance(value, FunctionType) or (value is self._kernel and value is not None):
            return Type("constant", "function")
        if type(value) not in (int, float, bool):
            return self._constant_type(value)
        key = type(value), value if type(value) is int else 0  # A large integer is unsigned.
        if key not in self._literal_types:
            self._literal_types[key] = self._constant_type(value)
        return self._literal_types[key]

    def _constant_type(self, value: object) -> Type:
        with internals.compiling():
            internals.load_extensions()
            native = internals.constant_type(value)
        return Type("other", type(value).__name__) if native is None else plain_type(native)

    def implementation(
        self, function: object, positional: Sequence[Type], named: Mapping[str, Type]
    ) -> FunctionType | None:
        if not isinstance(function, FunctionType) or origins.is_library(function.__module__):
            return None
        keywords = {name: native_type(type_) for name, type_ in named.items()}
        with internals.compiling():
            return numba_callees.overload_for(function, [*map(native_type, positional)], keywords)

    def runs_source(self, function: object) -> bool:
        if not isinstance(function, FunctionType):
            return False
        with internals.compiling():
            internals.load_extensions()
            if internals.constant_type(function) is not None:
                return numba_callees.is_jitable(function)
        module = function.__globals__.get("__name__", "")
        return module.startswith("ast_tools.") or not origins.is_library(module)


def _plain_types(declared: Mapping[str, Any]) -> dict[str, Type]:
    return {name: plain_type(native) for name, native in declared.items()}


def _may_truncate(result: Type) -> bool:
    """Return whether this is a tuple with a narrow integer, which may truncate an index."""
    narrow = (
        (item.is_integer and item.itemsize < 8) or _may_truncate(item) for item in result.items
    )
    return result.kind == "tuple" and any(narrow)


def plain_type(native: Any) -> Type:
    """Convert one of Numba's types to the compiler's."""
    plain: Any = native
    if isinstance(plain, types.Omitted):
        plain = internals.constant_type(plain.value) or types.pyobject
    plain = types.unliteral(plain)

    def of(kind: Kind, name: str = "", **fields: Any) -> Type:
        # An omitted argument keeps its own type, by which Numba prunes branches.
        handle = native if isinstance(native, types.Omitted) else plain
        return Type(kind, name or str(plain), native=handle, **fields)

    if getattr(plain, "is_sync", False):
        return of("sync")
    if isinstance(plain, types.Array) or hasattr(plain, "packed_bits"):
        layout, packed = getattr(plain, "layout", "A"), getattr(plain, "packed_bits", 0)
        return of(
            "array", ndim=plain.ndim, layout=layout, items=(plain_type(plain.dtype),), packed=packed
        )
    if isinstance(plain, types.Boolean):
        return of("bool", "bool")
    if isinstance(plain, types.Integer):
        return of("uint" if plain.name.startswith("u") else "int")
    if isinstance(plain, types.Float):
        return of("float")
    if isinstance(plain, types.Complex):
        return of("complex")
    if isinstance(plain, types.BaseTuple):
        return of("tuple", items=tuple(map(plain_type, plain.types)))  # type: ignore[attr-defined]
    if isinstance(plain, types.List | types.ListType):
        return of("list", items=(plain_type(plain.dtype),))
    if isinstance(plain, types.RangeType):
        return of("range")
    if isinstance(plain, types.SliceType):
        return of("slice")
    if isinstance(plain, types.Optional):
        return of("other", items=(plain_type(plain.type),))
    if isinstance(plain, types.ClassInstanceType):
        return of("other", items=tuple(map(plain_type, plain.struct.values())))
    return of("constant" if isinstance(plain, _CONSTANTS) else "other")


def native_type(known: Type) -> Any:
    """Convert one of the compiler's types to Numba's."""
    if known.native is not None:
        return known.native
    if known.is_number:
        return numba.from_dtype(np.dtype(known.name))
    if known.kind == "array" and not known.packed:
        layout: Any = known.layout or "A"
        return types.Array(native_type(known.element), known.ndim, layout)
    if known == NONE:
        return types.none
    if known.kind == "tuple":
        return types.Tuple([native_type(item) for item in known.items])
    raise TypeError(f"no Numba type is known for {known.name}")
