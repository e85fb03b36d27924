"""Numba's type inference, as plain data."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import types

from ast_tools.backend import origins
from ast_tools.backend.helpers import Helpers, code_of, inherited_flags
from ast_tools.backend.recipe import Recipe
from ast_tools.frontend.oracle import Inferred, Undeclarable
from ast_tools.ir.types import Kind, Type
from ast_tools.normalize.passes import Declarations
from ast_tools.numba_api import internals
from ast_tools.numba_api.inference import variable_types
from ast_tools.options import Options
from ast_tools.source.capture import Captured

_CONSTANTS = (
    types.NoneType, types.UnicodeType, types.StringLiteral, types.DTypeSpec, types.Module,
    types.Function, types.Dispatcher, types.RecursiveCall, types.ExceptionClass,
    types.NamedTupleClass, types.EnumClass, types.EnumMember, types.NPDatetime, types.NPTimedelta,
    types.EllipsisType,
)  # fmt: skip

_MEANINGFUL = ("fastmath", "error_model", "boundscheck")


class NumbaOracle:
    """Implements `frontend.oracle.Oracle` for one specialisation of a kernel.

    `kernel` is the value by which the function calls itself. `declared` is Numba's `locals` option.
    """

    def __init__(
        self,
        options: Options | None = None,
        kernel: object = None,
        declared: Mapping[str, Any] | None = None,
    ) -> None:
        self._options, self._kernel, self._declared = options or Options(), kernel, declared or {}
        self._helpers = Helpers(self._options, kernel)

    def helpers(self) -> Helpers:
        """The copies compiled so far, unless they call back into a function that was only typed."""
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
        code = code_of(tree, captured.filename)
        named = {node.target.id for node in ast.walk(tree) if isinstance(node, ast.NamedExpr)}
        is_kernel = captured.function is getattr(self._kernel, "py_func", None)
        with internals.compiling():
            internals.load_extensions()
            helpers = self.helpers()
            stated = {name: native_type(type_) for name, type_ in (declared or {}).items()}
            stated = {**self._declared} if is_kernel else stated
            probe = helpers.dispatcher(code, {}, helpers.flags, stated, captured.function)
            # A helper that is typed on its own sees the kernel as the plain function.
            helpers.itself.dispatcher = probe
            helpers.fill(probe, captured.lookup)
            if helpers.is_recursive and not is_kernel:
                plain = self._kernel.py_func  # type: ignore[attr-defined]
                helpers.itself.dispatcher = helpers.resolve(plain, helpers.flags)
            inferred = variable_types(probe, tuple(map(native_type, arguments)), named)
        variables = {*code.co_varnames, *code.co_cellvars}
        merged: dict[str, dict[Type, None]] = {}
        for version, native in inferred.types.items():
            name = version.partition(".")[0]
            if name in variables and not version.startswith("arg."):
                merged.setdefault(name, {})[plain_type(native)] = None
        return Inferred({name: tuple(found) for name, found in merged.items()}, inferred.fused)

    def declarations(self, callee: object, arguments: Sequence[Type]) -> Declarations:
        if callee is None:
            return Declarations(variables=_plain_types(self._declared))
        if isinstance(callee, Recipe) and not isinstance(callee, internals.CPUDispatcher):
            declared, signatures = dict(callee._settings.declared), callee._settings.signatures
            differs = True  # It has steps of its own, too.
        elif isinstance(callee, internals.CPUDispatcher):
            declared, signatures = callee.locals, internals.fixed_signatures(callee)
            ours = self._helpers.flags
            theirs = inherited_flags(callee, ours)
            differs = any(theirs[name] != ours[name] for name in _MEANINGFUL)
            if isinstance(callee, Recipe):
                differs |= callee._settings.math not in (None, self._options.math)
            differs = differs or bool(theirs.get("parallel"))  # In line, it would lose its threads.
        else:
            return Declarations(has_own_options=internals.constant_type(callee) is not None)
        # In CPython, NumPy refuses the conversions that wrap round in the compiled helper.
        differs |= bool(signatures or declared) and self._options.backend == "python"
        if not signatures:
            return Declarations((), None, _plain_types(declared), differs)
        chosen = internals.best_signature(signatures, tuple(map(native_type, arguments)))
        if chosen is None:
            raise Undeclarable
        taken, result = tuple(map(plain_type, chosen.args)), plain_type(chosen.return_type)
        pairs = zip(arguments, taken, strict=True)
        if any(old != new and new.kind == "tuple" for old, new in pairs) or _narrows(result):
            raise Undeclarable
        differs |= not result.is_number and chosen.return_type != types.none
        return Declarations(taken, result, _plain_types(declared), differs)

    def type_of(self, value: object) -> Type:
        if isinstance(value, FunctionType) or (value is self._kernel and value is not None):
            return Type("constant", "function")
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
            return internals.overload_for(function, [*map(native_type, positional)], keywords)

    def runs_source(self, function: object) -> bool:
        """Whether compiled code runs this function's own body, and not an `@overload` of it."""
        if not isinstance(function, FunctionType):
            return False
        with internals.compiling():
            internals.load_extensions()
            if internals.constant_type(function) is not None:
                return internals.is_jitable(function)
        module = function.__globals__.get("__name__", "")
        return module.startswith("ast_tools.") or not origins.is_library(module)


def _plain_types(declared: Mapping[str, Any]) -> dict[str, Type]:
    return {name: plain_type(native) for name, native in declared.items()}


def _narrows(result: Type) -> bool:
    """Could returning it cut an index short, other than as one number?"""
    narrow = (item.is_integer and item.itemsize < 8 or _narrows(item) for item in result.items)
    return result.kind == "tuple" and any(narrow)


def plain_type(native: Any) -> Type:
    """One of Numba's types, as plain data."""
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
    """The inverse of `plain_type`."""
    if known.native is not None:
        return known.native
    if known.is_number:
        return numba.from_dtype(np.dtype(known.name))
    if known.kind == "array" and not known.packed:
        layout: Any = known.layout or "A"
        return types.Array(native_type(known.element), known.ndim, layout)
    if known.kind == "tuple":
        return types.Tuple([native_type(item) for item in known.items])
    raise TypeError(f"no Numba type is known for {known.name}")
