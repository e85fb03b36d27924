"""`Op` is the class of `conv` and `pool`. It prepares a call, and then runs or explains it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, ParamSpec

import numpy as np

from ast_tools.ops.plans import Plan

P = ParamSpec("P")


class Call(NamedTuple):
    """A plan with its data. The nest takes `operands` between its input and its output."""

    plan: Plan
    x: np.ndarray
    fill: np.generic
    operands: tuple[Any, ...]
    finish: Callable[[np.ndarray], None] | None = None


class Op(Generic[P]):
    """A function of arrays that can also show the code that it runs."""

    __name__: str

    def __init__(self, prepare: Callable[P, Call]) -> None:
        functools.update_wrapper(self, prepare)
        self._prepare = prepare
        self.__signature__ = inspect.signature(prepare).replace(return_annotation="np.ndarray")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> np.ndarray:
        plan, x, fill, operands, finish = self._prepare(*args, **kwargs)
        result = plan.run(x, fill, operands)
        if finish and result.size:
            finish(result)
        return result

    def source(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """Return the module of the scheduled nest that these arguments run."""
        call = self._prepare(*args, **kwargs)
        return call.plan.kernel.source(*call.plan.example_arguments(call.operands))

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """Describe the layouts, padding, plain nest and schedule for these arguments."""
        call = self._prepare(*args, **kwargs)
        arguments = call.plan.example_arguments(call.operands)
        return f"{call.plan}\n{call.plan.kernel.explain(*arguments)}"

    def __repr__(self) -> str:
        return f"<ast_tools.ops.{self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__
