"""A `Builder` is all that a form needs from the translator, and `form` registers a form.

A form is a function with the parameters of NumPy's own, after the builder. Each argument is an
`Operand`, except that those named in `OPTIONS` are plain values, known when the kernel is compiled.
"""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ast_tools.compiler.frontend.numpy_forms.operands import Operand, constant, pack
from ast_tools.compiler.ir import syntax
from ast_tools.errors import UnsupportedError

Form = Callable[..., Operand | None]  # None leaves the call to Numba.
F = TypeVar("F", bound=Form)

FORMS: dict[object, Form] = {}  # by NumPy's function, or by the name of a ufunc's method
AXES = ("axis", "axes", "axis1", "axis2", "source", "destination")  # These may also be variables.
OPTIONS = (*AXES, *"keepdims dtype mode indexing sparse order ord optimize endpoint copy".split())
OPERATORS: dict[object, str] = {np.add: "+", np.multiply: "*"}  # Analyses know these best.
_OPPOSITES = {"a == b": "a != b", "n == 1": "n != 1", "n > 0": "n == 0", "n >= 0": "n < 0"}
_LETTERS = "ijklmnpqrstuvw"


def form(*callees: object) -> Callable[[F], F]:
    def register(function: F) -> F:
        FORMS.update(dict.fromkeys(callees, function))
        return function

    return register


class Builder(ABC):
    @abstractmethod
    def expand(self, template: str, /, **arguments: Any) -> Operand:
        """Translate an expression, or the body of a function. It may use `np` and the builtins."""

    @abstractmethod
    def name(self, operand: Operand, wanted: str = "array") -> Operand:
        """Compute the operand now, into a variable, unless it is one already."""

    @abstractmethod
    def refuse(self, cause: str, remedy: str = "") -> UnsupportedError:
        """Return the error for the user's expression that is being translated."""

    def array(self, operand: Operand) -> Operand:
        """Return an array or a number, as NumPy makes of a list or a tuple."""
        if isinstance(operand.sample, list | tuple):
            operand = self.expand("np.array(x)", x=operand)
        if not operand.is_numeric:
            cause = f"It is not known whether `{syntax.key(operand.node)}` is an array of numbers."
            raise self.refuse(cause, "Pass it as an argument, or compute it with NumPy.")
        return operand

    def cast(self, operand: Operand, dtype: Any) -> Operand:
        """Convert the operand, unless Numba gives it this dtype already."""
        dtype, node = np.dtype(dtype), operand.node
        if dtype.kind not in "biufc" or dtype.char in "egG":
            raise self.refuse(
                f"It needs the dtype {dtype}.", "Convert to float32 or float64 first."
            )
        if operand.dtype.kind == "c" and dtype.kind not in "cb":
            return self.cast(self.expand("x.real", x=operand), dtype)
        if dtype.kind == "b" != operand.dtype.kind:
            return replace(self.expand("x != 0", x=replace(operand, mask=None)), mask=operand.mask)
        if operand.is_constant:
            return constant(np.asarray(operand.sample).astype(dtype)[()])
        if operand.dtype != dtype and operand.is_array:
            method = ast.Attribute(node, "astype", ast.Load())
            node = ast.Call(method, [constant(dtype).node], [])
        elif operand.dtype != dtype:
            node = ast.Call(constant(dtype).node, [node], [])
        return Operand(node, np.ones(np.shape(operand.sample), dtype)[()], mask=operand.mask)

    def require(self, test: str, error: type[Exception], message: str, /, **operands: Any) -> None:
        """Make the kernel raise NumPy's exception unless the test holds."""
        if test == "a == b" and syntax.is_same(operands["a"].node, operands["b"].node):
            return
        fails = _OPPOSITES.get(test, f"not ({test})")
        self.expand(f"if {fails}:\n    raise error({message!r})", error=error, **operands)

    def shape(self, array: Operand) -> list[Operand]:
        """Return the lengths of an array that is in a variable."""
        shape = ast.Attribute(array.node, "shape", ast.Load())
        lengths = enumerate(np.shape(array.sample))
        return [
            constant(1) if n == 1 else Operand(syntax.element(shape, at), 2) for at, n in lengths
        ]

    def axes(self, axis: int | Sequence[int] | None, ndim: int) -> list[int]:
        """Return the axes that an `axis` argument names, none of them negative."""
        given = range(ndim) if axis is None else np.atleast_1d(axis).tolist()
        for each in given:
            if not -ndim <= each < ndim:
                raise np.exceptions.AxisError(each, ndim)
        if len({each % ndim for each in given}) < len(given):
            raise ValueError("duplicate value in 'axis'")
        return [each % ndim for each in given]

    def along(self, array: Operand, axis: int, part: str, /, **operands: Any) -> Operand:
        return self.expand(f"x[{':, ' * axis}{part}]", x=array, **operands)

    def insert_axes(self, array: Operand, axes: Collection[int]) -> Operand:
        """Return a view with an axis of length one at each of these places in the result."""
        if not axes:
            return array
        if not array.is_array:
            return self.expand("np.full(shape, x)", shape=(1,) * len(axes), x=array)
        parts = ("None" if at in axes else ":" for at in range(array.ndim + len(axes)))
        return self.expand(f"x[{', '.join(parts)}]", x=array)

    def tabulate(
        self, element: str, shape: Sequence[Operand], dtype: Any, /, **operands: Operand
    ) -> Operand:
        """Return the array whose element at `indices(len(shape))` is given by this formula."""
        formula = f"lambda {', '.join([*indices(len(shape)), *operands])}: {element}"
        given = [constant(formula), pack(*shape), constant(np.dtype(dtype)), *operands.values()]
        node = ast.Call(syntax.runtime("index_maps.tabulate"), [x.node for x in given], [])
        lengths = [1 if length.is_constant and length.sample == 1 else 2 for length in shape]
        return Operand(node, np.ones(lengths, dtype))

    def broadcast(
        self, lengths: Sequence[Operand], error: type[Exception]
    ) -> tuple[Operand, list[Operand]]:
        """Return the length that these broadcast to, and the step of each along it, 0 or 1."""
        long = list({syntax.key(x.node): x for x in lengths if not x.is_constant}.values())
        if len(long) < 2:
            return [*long, constant(1)][0], [constant(int(not x.is_constant)) for x in lengths]
        common = long[0]
        for other in long[1:]:
            text = "operands could not be broadcast together"
            self.require("a == b or a == 1 or b == 1", error, text, a=common, b=other)
            common = self.name(self.expand("b if a == 1 else a", a=common, b=other), "length")
        return common, [self.name(self.expand("int(n != 1)", n=x), "step") for x in lengths]


def indices(count: int) -> list[str]:
    """Return the names of the first indices, for templates and formulas."""
    return [_LETTERS[at] if at < len(_LETTERS) else f"i{at}" for at in range(count)]


def subscript(array: str, parts: Iterable[str]) -> str:
    """Return the text of an element. With no index, it is that of the number `array` itself."""
    text = ", ".join(parts)
    return f"{array}[{text}]" if text else array


def nest(loops: Iterable[tuple[str, str]], *body: str, fuses: bool = True) -> str:
    """Return the text of a nest, from the index and the length of each loop.

    With `fuses`, the nest reads only within bounds, and writes only to arrays of its own, so the
    array pass may compute the elements that it reads on the spot.
    """
    text = "\n".join(body)
    for index, length in reversed(list(loops)):
        header = f"for {index} in range({length}):{'  # fuses' if fuses else ''}\n"
        text = header + "\n".join(f"    {line}" for line in text.split("\n"))
    return text
