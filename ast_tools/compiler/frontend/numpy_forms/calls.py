"""`Caller` translates calls: by a form, by inlining a helper, or by leaving them to Numba."""

from __future__ import annotations

import ast
import builtins
import inspect
from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from ast_tools import markers
from ast_tools.compiler.analysis.effects import library
from ast_tools.compiler.frontend.numpy_forms import (
    elementwise,
    reductions,
    slices,  # noqa: F401
    spellings,  # noqa: F401  (Importing these registers their forms.)
    subscripts,
)
from ast_tools.compiler.frontend.numpy_forms.builder import AXES, FORMS, OPTIONS, Form
from ast_tools.compiler.frontend.numpy_forms.expressions import Evaluator
from ast_tools.compiler.frontend.numpy_forms.frames import State
from ast_tools.compiler.frontend.numpy_forms.operands import (
    UNKNOWN,
    Growing,
    Operand,
    blur,
    constant,
    forget_lengths,
    is_opaque,
    pack,
)
from ast_tools.compiler.ir import syntax

Keywords = dict[str, Operand]

_FOLDED = (range, len, int, float, bool, abs, min, max, isinstance, np.dtype, np.finfo, np.iinfo)
_ATTRIBUTES = {np.shape: "x.shape", np.ndim: "x.ndim", np.size: "x.size", len: "x.shape[0]"}
_METHODS: dict[str, Form] = {
    "flatten": lambda b, x, order="C": b.expand("np.ravel(x, order).copy()", x=x, order=order),
    "astype": lambda b, x, dtype, copy=True: b.expand(
        "np.array(x, dtype)" if copy else "np.asarray(x, dtype)", x=x, dtype=np.dtype(dtype)
    ),
    **dict.fromkeys(("conj", "conjugate"), lambda b, x: b.expand("np.conjugate(x)", x=x)),
}
_RESIZING = ("append", "extend", "insert", "pop", "remove", "clear")


class Caller(Evaluator):
    @abstractmethod
    def inline(self, callee: Any, given: list[Operand], keywords: Keywords) -> Operand | None:
        """Inline a call of one of the user's Python functions. Return None for any other."""

    @abstractmethod
    def consume(self, callee: Any, node: ast.Call) -> Operand | None:
        """Translate the `sum`, `any`, `all` or `tuple` of a generator, or else return None."""

    def call(self, node: ast.Call) -> Operand:
        is_method = isinstance(node.func, ast.Attribute) and not syntax.is_bound(node.func)
        head = self.value(node.func.value if is_method else node.func)  # type: ignore[attr-defined]
        method = node.func.attr if is_method else ""  # type: ignore[attr-defined]
        if method and head.is_constant and isinstance(head.sample, ModuleType | np.dtype):
            head, method = self.attribute(node.func, head), ""  # type: ignore[arg-type]
        callee = head.sample if head.is_constant and not method else None
        if consumed := self.consume(callee, node):
            return consumed
        if any(keyword.arg is None for keyword in node.keywords):
            raise self.refuse("It passes `**keywords`.", "Write each keyword out.")
        given = self.values([*node.args, *(keyword.value for keyword in node.keywords)])
        count, names = len(given) - len(node.keywords), [x.arg or "" for x in node.keywords]
        given, keywords = given[:count], dict(zip(names, given[count:], strict=True))
        if method and isinstance(head.sample, np.ufunc) and method in FORMS:
            result = self.with_out(FORMS[method], [head.sample, *given], keywords)
        elif method:
            result = self.call_method(head, method, given, keywords)
        else:
            result = self.call_function(callee, node, given, keywords)
        return result or self.leave_call(node, head, method, given, keywords)

    def call_method(
        self, owner: Operand, name: str, given: list[Operand], keywords: Keywords
    ) -> Operand | None:
        if not owner.is_numeric:
            if owner.sample is UNKNOWN and "axis" in keywords:
                self.array(owner)  # This refuses.
            return None
        if name in _METHODS:
            return self.with_out(_METHODS[name], [owner, *given], keywords)
        if name in ("reshape", "transpose") and len(given) > 1:
            given = [pack(*given)]
        form = FORMS.get(getattr(np, name, None)) if name != "sort" else None  # That is in place.
        return form and self.with_out(form, [owner, *given], keywords)

    def call_function(
        self, callee: Any, node: ast.Call, given: list[Operand], keywords: Keywords
    ) -> Operand | None:
        if not callable(callee) or not isinstance(callee, Hashable):
            return self.inline(callee, given, keywords)
        if isinstance(callee, np.ufunc) and callee.nout == 1 and len(given) > callee.nin:
            keywords["out"] = given.pop()
        if callee in FORMS:
            return self.with_out(FORMS[callee], given, keywords)
        if isinstance(callee, np.ufunc) and callee.nout == 1:
            return self.call_ufunc(callee, given, keywords)
        if callee in (zip, enumerate) and given and not keywords:
            if all(isinstance(x.sample, tuple) for x in given):  # Its length is then known.
                return pack(*callee(*(self.name(x).items for x in given)))
        if len(given) == 1 and not keywords:
            (only,) = given
            if callee in _ATTRIBUTES and only.is_array:
                return self.expand(_ATTRIBUTES[callee], x=only)
            if isinstance(only.sample, tuple) and callee in (len, tuple):
                return only if callee is tuple else constant(len(only.sample))
            if callee in (tuple, list) and isinstance(only.sample, range) and len(only.sample) < 9:
                return self.expand(f"{callee(only.sample)}")
            if callee is tuple and only.items is not None:
                return pack(*(only if only.parts else self.name(only)).items or ())
            if isinstance(callee, type) and issubclass(callee, np.generic) and only.is_numeric:
                return self.cast(only, callee)
        return self.inline(callee, given, keywords)

    def call_ufunc(
        self, ufunc: np.ufunc, given: list[Operand], keywords: Keywords
    ) -> Operand | None:
        def form(_: object, *operands: Operand, dtype: Any = None, where: Any = None) -> Operand:
            operands = tuple(
                x if dtype is None else self.cast(self.array(x), dtype) for x in operands
            )
            result = elementwise.apply_ufunc(
                self, ufunc, operands, lambda nodes: syntax.call(constant(ufunc).node, *nodes)
            )
            if where is None:
                return result
            if out is None:
                raise self.refuse("It has `where=` and no `out=`.", "Use `np.where`.")
            return self.expand("np.where(mask, new, out)", mask=where, new=result, out=out)

        if any(is_opaque(operand.sample) for operand in given):
            return None
        if out := keywords.get("out"):
            out = keywords["out"] = self.name(
                out.parts[0] if isinstance(out.sample, tuple) and out.parts else out
            )
        return self.with_out(form, given, keywords, keeps_masks=True)

    def with_out(
        self, form: Form, given: list[Any], keywords: Keywords, keeps_masks: bool = False
    ) -> Operand | None:
        """Apply a form, and store its result in `out` if that is given."""
        if not (keeps_masks or form in reductions.MASKED):
            given[:] = [subscripts.select(self, x) if isinstance(x, Operand) else x for x in given]
        out = keywords.get("out")
        rest = {name: subscripts.select(self, x) for name, x in keywords.items() if name != "out"}
        try:
            bound = inspect.signature(form).bind(self, *given, **rest)
        except TypeError:
            return None  # Numba may take these arguments, or else the typist explains why not.
        result = self.apply(form, bound)
        self.stores += form is FORMS["at"]
        self.typist.has_forms |= not keeps_masks and result is not None
        if out is None or out.sample is None:
            return result
        if result is None:
            return None
        out = self.name(out)
        np.copyto(out.sample.copy(), np.ones((), result.dtype))
        self.expand("out[...] = x", out=out, x=result)
        self.stores += 1
        return out

    def apply(self, form: Form, bound: inspect.BoundArguments) -> Operand | None:
        """Call a form with its options as plain values. An axis that varies gets a version each."""
        arguments: dict[str, Any] = {}
        for name, operand in bound.arguments.items():
            is_keywords = isinstance(operand, dict)  # the `**more` of a form that passes them on
            for key, value in operand.items() if is_keywords else [(name, operand)]:
                if key in OPTIONS and isinstance(value, Operand):
                    if varying := _first_varying(value):
                        return self.apply_for_each_axis(form, bound, name, varying)
                    value = _plain(value)
                elif isinstance(value, Operand) and value.sample is None:
                    value = None
                if is_keywords:
                    arguments.setdefault(name, {})[key] = value
                else:
                    arguments[name] = value
        plain = inspect.BoundArguments(bound.signature, arguments)  # type: ignore[arg-type]
        return form(*plain.args, **plain.kwargs)

    def apply_for_each_axis(
        self, form: Form, bound: inspect.BoundArguments, name: str, varying: Operand
    ) -> Operand:
        if name not in AXES or not varying.is_numeric or varying.is_array:
            cause = f"Its `{name}` is only known at the call, and decides the type of its result."
            raise self.refuse(
                cause, "Write it as a constant, or leave it at a parameter's default."
            )
        given = bound.arguments[name]
        if isinstance(given.sample, tuple | list):
            given = pack(*(self.name(item, "axis") for item in given.items))
            varying = _first_varying(given) or varying
        axis = self.name(varying, "axis")
        first = next(x for x in bound.args if isinstance(x, Operand))
        rank = np.ndim(blur(first.sample)) - isinstance(first.sample, tuple | list)
        rank += form in (FORMS[np.stack], FORMS[np.expand_dims])

        def version(at: int) -> Operand:
            items = (at if item is varying else item for item in given.parts or ())
            arguments = {**bound.arguments, name: pack(*items) if given.parts else constant(at)}
            try:
                result = self.apply(form, inspect.BoundArguments(bound.signature, arguments))  # type: ignore[arg-type]
            except ValueError as error:
                raise self.raise_now(error) from None
            if result is None:
                raise self.refuse("Its axis is only known at the call.", "Write it as a constant.")
            return result

        def from_axis(at: int) -> Operand:
            if at == rank:
                raise self.raise_now(np.exceptions.AxisError("axis is out of bounds for the array"))
            test = self.expand("axis == a or axis == b", axis=axis, a=at, b=at - rank)
            return self.choose(test, lambda: version(at), lambda: from_axis(at + 1))

        return from_axis(0)

    def leave_call(
        self, node: ast.Call, head: Operand, method: str, given: list[Operand], keywords: Keywords
    ) -> Operand:
        """Leave a call to Numba, with its `dtype` spelled as Numba needs."""
        if (dtype := keywords.get("dtype")) and dtype.is_constant and dtype.sample is not None:
            keywords["dtype"] = constant(np.dtype(dtype.sample))

        if any(isinstance(x, ast.GeneratorExp) for x in node.args):  # Its text has the brackets.
            node = syntax.copy_with(node, source=None)

        def build(nodes: list[ast.expr]) -> ast.expr:
            callee = syntax.copy_with(node.func, value=nodes[0]) if method else nodes[0]
            named = map(ast.keyword, keywords, nodes[1 + len(given) :])
            return syntax.copy_with(
                node, func=callee, args=nodes[1 : 1 + len(given)], keywords=[*named]
            )

        operands = [subscripts.select(self, x) for x in (head, *given, *keywords.values())]
        callee = head.sample
        if method in _RESIZING and isinstance(callee, list):
            self.resize(node.func.value, callee, given[-1:] if method != "extend" else [])  # type: ignore[attr-defined]
        if callee is markers.unroll or callee is markers.unroll_by or callee is markers.inline:
            return replace(given[0], node=build([x.node for x in operands]), is_constant=False)
        if method:
            runs = (
                not is_opaque(callee) and not head.is_constant and method not in ("tofile", "dump")
            )
            self.stores += not runs or method in ("fill", "sort", *_RESIZING)
        else:
            effect = library.of_function(callee) if head.is_constant else None
            self.stores += effect is None or bool(
                effect.writes and not effect.fresh or effect.state
            )
            is_known = callee in vars(builtins).values() if isinstance(callee, type) else False
            runs = bool(effect and not effect.state)
            runs = runs and (is_known or self.typist.type_of(callee).kind == "constant")
        folds = not method and any(callee is known for known in _FOLDED)
        return self.generic(build, operands, folds, runs or folds)

    def resize(self, owner: ast.expr, sample: list[Any], added: list[Operand]) -> None:
        """Forget the length of a list, and learn the type of its items from one that is added."""
        if isinstance(owner, ast.Name) and owner.id in self.frame.states:
            items = [*sample, *(blur(item.sample) for item in added)]
            self.frame.states[owner.id] = State(forget_lengths(Growing(items)))


def _first_varying(operand: Operand) -> Operand | None:
    if operand.is_constant:
        return None
    if operand.items is None:
        return operand
    return next(filter(None, map(_first_varying, operand.items)), None)


def _plain(operand: Operand) -> Any:
    return operand.sample if operand.is_constant else tuple(map(_plain, operand.items or ()))
