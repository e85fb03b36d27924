"""An `Operand` is a translated expression, with a *sample* that stands for its value.

The sample of an array has its dtype and rank. An axis has length 1 if the source shows that, and
else 2. The sample of a Python number is one too, so that NumPy promotes it as it would the number.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import NONE, Type, array_type, number_type, tuple_type

Rebuild = Callable[[list[ast.expr]], ast.expr]  # puts translated operands into their operation

_PYTHON_NUMBERS = {"bool": True, "int64": 2, "float64": 2.0, "complex128": 2j}
_NUMBERS = (int, float, complex, np.number, np.bool_)


@dataclass(frozen=True)
class Opaque:
    """The sample of a value that only Numba understands, such as a dictionary."""

    type: Type | None = None


class Growing(list[Any]):
    """The sample of a list or an iterator whose length is unknown."""


UNKNOWN = Opaque()


@dataclass(frozen=True, eq=False)
class Operand:
    node: ast.expr
    sample: Any = UNKNOWN
    is_constant: bool = False  # The sample is the value itself.
    parts: tuple[Operand, ...] | None = None  # the items of a display, or the ends of a slice
    # For `a[mask]` before any element is selected. `node` and `sample` then describe all of `a`.
    mask: Operand | None = None

    @property
    def is_array(self) -> bool:
        return isinstance(self.sample, np.ndarray)

    @property
    def is_numeric(self) -> bool:
        return self.is_array or isinstance(self.sample, _NUMBERS)

    @property
    def is_weak(self) -> bool:
        """Whether it is a Python number, which takes on the dtype of the array that it meets."""
        return type(self.sample) in (bool, int, float, complex)

    @property
    def ndim(self) -> int:
        hidden = self.mask.ndim - 1 if self.mask else 0
        return self.sample.ndim - hidden if self.is_array else 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.asarray(self.sample).dtype

    @property
    def items(self) -> tuple[Operand, ...] | None:
        """The items of a tuple, or of a list whose length is known."""
        if self.parts is not None or type(self.sample) not in (tuple, list):
            return self.parts
        if self.is_constant:
            return tuple(map(constant, self.sample))
        samples = enumerate(self.sample)
        return tuple(Operand(syntax.element(self.node, at), sample) for at, sample in samples)


def constant(value: Any) -> Operand:
    if isinstance(value, Operand):
        return value
    if isinstance(value, tuple | list):
        return pack(*value)
    node: ast.expr
    if isinstance(value, range):
        node = syntax.call(syntax.expression("range"), value.start, value.stop, value.step)
    elif isinstance(value, np.dtype):
        node = syntax.number_class(number_type(value.name))
    elif value is None or value is ... or type(value) in (bool, int, float, complex, str):
        node = syntax.literal(value)
    elif isinstance(value, _NUMBERS):
        node = syntax.typed_literal(value, number_type(value.dtype.name))  # type: ignore[union-attr]
    elif getattr(np, name := getattr(value, "__name__", "constant"), None) is value:
        node = syntax.expression(f"np.{name}")
    else:
        name = name.rpartition(".")[2]
        node = syntax.global_name(value, "np" if value is np else name)
    return Operand(node, value, True)


def pack(*values: Any) -> Operand:
    items = tuple(map(constant, values))
    node = ast.Tuple([item.node for item in items], ast.Load())
    return Operand(node, tuple(x.sample for x in items), all(x.is_constant for x in items), items)


def sample_of(type_: Type) -> Any:
    if type_.is_number:
        return _PYTHON_NUMBERS.get(type_.name) or np.dtype(type_.name).type(2)
    if type_.kind == "array" and type_.element.is_number and not type_.packed:
        return np.ones((2,) * type_.ndim, type_.element.name)
    if type_.kind == "tuple" and type_.name.startswith(("Tuple", "UniTuple", "StarArg")):
        return tuple(map(sample_of, type_.items))
    if type_.kind == "list":
        return Growing([sample_of(type_.element)])
    return None if type_ == NONE else Opaque(type_)


def type_of(sample: Any) -> Type | None:
    """Return the type that Numba would give to a value, if its sample shows that."""
    if isinstance(sample, np.ndarray):
        return array_type(number_type(sample.dtype.name), sample.ndim)
    if isinstance(sample, _NUMBERS):
        return number_type(np.asarray(sample).dtype.name)
    if isinstance(sample, tuple):
        items = [type_ for item in sample if (type_ := type_of(item))]
        return tuple_type(items) if len(items) == len(sample) else None
    if isinstance(sample, list | range):
        return Type("list", "list")
    return NONE if sample is None else getattr(sample, "type", None) if is_opaque(sample) else None


def is_mixed(operand: Operand) -> bool:
    """Whether it is a sequence whose items differ in rank or in dtype, beyond being numbers."""
    items = operand.sample if isinstance(operand.sample, tuple | list) else ()
    return len({None if isinstance(item, _NUMBERS) else type_of(item) for item in items}) > 1


def is_opaque(sample: Any) -> bool:
    return isinstance(sample, Opaque)


def blur(value: Any, keeps_ones: bool = False) -> Any:
    """Return the sample for a value that was computed from samples, and so is itself arbitrary."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        shape = [1 if keeps_ones and length == 1 else 2 for length in value.shape]
        return np.ones(shape, value.dtype) if shape else blur(value[()])
    if isinstance(value, _NUMBERS):
        return type(value)(2)
    if isinstance(value, tuple):
        return tuple(blur(item, keeps_ones) for item in value)
    if isinstance(value, list):
        return type(value)(blur(item, keeps_ones) for item in value)
    if isinstance(value, range):
        return Growing([2])
    if isinstance(value, zip | enumerate | np.ndindex | np.ndenumerate | np.flatiter):
        return Growing([blur(next(value, UNKNOWN))])
    return value if value is None or isinstance(value, Opaque | slice) else UNKNOWN


def forget_lengths(sample: Any) -> Any:
    """Return the sample with each list in it made one that may have any length."""
    if isinstance(sample, list):
        return Growing([forget_lengths(item_of(sample))] if sample else [])
    return tuple(map(forget_lengths, sample)) if isinstance(sample, tuple) else sample


def item_of(sample: Any) -> Any:
    """Return a sample that stands for any item of a sequence."""
    if not isinstance(sample, np.ndarray | tuple | list | range) or not len(sample):
        return UNKNOWN
    try:
        return blur(reduce(join, sample))
    except ValueError:
        return UNKNOWN


def join(first: Any, second: Any) -> Any:
    """Return a sample for both, or raise ValueError. Only numbers can be converted to it.

    Converting an array would copy it, and so lose the stores through its other names.
    """
    both = first, second
    if all(isinstance(x, np.ndarray) for x in both) and type_of(first) == type_of(second):
        return np.ones(np.maximum(first.shape, second.shape), first.dtype)
    if all(isinstance(x, _NUMBERS) for x in both):
        return blur(first) if type(first) is type(second) else blur(first + second)
    if all(isinstance(x, list) for x in both):
        is_fixed = type(first) is type(second) is list and len(first) == len(second)
        return [*map(join, first, second)] if is_fixed else forget_lengths([*first, *second])
    if all(isinstance(x, tuple) for x in both) and len(first) == len(second):
        return tuple(map(join, first, second))
    if all(isinstance(x, (np.ndarray, tuple, list, *_NUMBERS)) for x in both):
        raise ValueError
    return blur(first) if type_of(first) == type_of(second) else UNKNOWN


def sum_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype to add in, so that a long sum of floats is as accurate as NumPy's."""
    return np.result_type(dtype, np.float64) if dtype.kind in "fc" else dtype


def describe(sample: Any) -> str:
    if isinstance(sample, np.ndarray):
        return f"a {sample.ndim}-D array of {sample.dtype}"
    return f"a value of type `{type(sample).__name__}`"
