"""A `Kernel` is a function together with the steps that rewrite it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from ast_tools.backend import origins
from ast_tools.backend.lazy import lazy
from ast_tools.backend.settings import Recipe, Settings
from ast_tools.compiler.frontend.source import texts
from ast_tools.host.collector import collect_seldom

if TYPE_CHECKING:
    from ast_tools.backend.dispatch import KernelDispatcher
    from ast_tools.backend.specialisation import Specialisation
    from ast_tools.report.views.code import Code, Diff
    from ast_tools.report.views.explanation import Explanation
    from ast_tools.report.views.loops import Loop

P = ParamSpec("P")
R = TypeVar("R")


class Kernel(Recipe, Generic[P, R]):
    """Every decorator returns a kernel: its function, rewritten and compiled at the first call.

    Call it as you would the function, from Python, from `@njit` code or from another kernel.
    `py_func` is the untransformed function.
    """

    __name__: str
    __qualname__: str

    def __init__(
        self, function: Callable[P, R], steps: Sequence[Any] = (), settings: Settings | None = None
    ) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"expected a Python function, not {type(function).__name__}")
        if function.__code__.co_flags & inspect.CO_VARKEYWORDS:
            raise TypeError(
                f"`{function.__code__.co_name}` takes **keywords, which Numba cannot compile. "
                "If it is another decorator's wrapper, put that decorator above this one."
            )
        functools.update_wrapper(self, function)
        # A function under `functools.wraps(kernel)` has copies of that kernel's lazy attributes.
        for name, attribute in vars(Kernel).items():
            if isinstance(attribute, lazy):
                vars(self).pop(name, None)
        super().__init__(function, steps, settings)
        texts.record_source(function)

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    else:
        # A call goes straight to Numba's dispatcher, with no Python frame in between.
        __call__ = property(operator.attrgetter("_caller"))

    def source(self, /, *args: Any, **kwargs: Any) -> Code:
        """Return the complete module that these arguments run.

        With no arguments, return the last one compiled or, before any call, the rewrite as far as
        it goes without types.
        """
        from ast_tools.report.views import code

        return code.source(self._select_rewrite(args, kwargs))

    def diff(self, /, *args: Any, **kwargs: Any) -> Diff:
        """Return the function before and after its rewrite. Arguments are as for `source`."""
        from ast_tools.report.views import code

        return code.diff(self._select_rewrite(args, kwargs))

    def tree(self, /, *args: Any, **kwargs: Any) -> Code:
        """Return the syntax tree of the rewritten module. Arguments are as for `source`."""
        from ast_tools.report.views import code

        return code.tree(self._select_rewrite(args, kwargs))

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Describe what each step did, and why it is safe. Arguments are as for `source`."""
        from ast_tools.report.views.explanation import Explanation

        chosen = self._select_rewrite(args, kwargs)
        is_compiled = chosen.arguments is not None and not chosen.is_interpreted
        uncached = self._dispatcher.why_not_cached(chosen.arguments or ()) if is_compiled else ""
        return Explanation(chosen, (args, kwargs) if args or kwargs else None, uncached)

    def loops(self, /, *args: Any, **kwargs: Any) -> tuple[Loop, ...]:
        """Return the loops as data, from which to write a schedule in place of `optimize`'s.

        The loops are those that the steps below `optimize` leave, measured on these arguments.
        """
        from ast_tools.report.views import loops

        return loops.describe_loops(
            self._without_optimize()._specialise(args, kwargs), args, kwargs
        )

    def __repr__(self) -> str:
        from ast_tools.compiler.pipeline import format_steps

        steps = f": {', '.join(format_steps(self._steps))}" if self._steps else ""
        return f"<Kernel {self.__qualname__}{steps}>"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if origins.import_path(self):
            return self.__qualname__
        from ast_tools.backend.pickling import reduce_by_value

        return reduce_by_value(self)

    def __copy__(self) -> Kernel[P, R]:
        return self

    def __deepcopy__(self, memo: object) -> Kernel[P, R]:
        return self

    def _with_step(self, step: Any) -> Kernel[P, R]:
        return Kernel(self.py_func, (*self._steps, step), self._settings)

    def _without_optimize(self) -> Kernel[P, R]:
        """Return this kernel without its last step, if that step is `optimize`."""
        steps = self._steps
        if steps and steps[-1].kind == "Optimize":
            steps = steps[:-1]
        return Kernel(self.py_func, steps, self._settings)

    def _with_options(self, **options: Any) -> Kernel[P, R]:
        """Return a kernel with these options of `jit` changed. `None` keeps an option as it is."""
        stated = {name: value for name, value in options.items() if value is not None}
        return Kernel(self.py_func, self._steps, dataclasses.replace(self._settings, **stated))

    def _specialise(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Specialisation:
        """Return the rewrite that these arguments run, without compiling it to machine code."""
        return self._dispatcher.for_call(args, kwargs)

    def _select_rewrite(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Specialisation:
        return self._specialise(args, kwargs) if args or kwargs else self._latest()

    def _latest(self) -> Specialisation:
        return self._dispatcher.latest()

    def _reference(self, backend: str = "numba") -> Callable[P, R]:
        """Return the untransformed function, with macros erased, as run by this backend."""
        return {"numba": self._native_reference, "python": self._python_reference}[backend].caller()

    @lazy
    def _dispatcher(self) -> KernelDispatcher:
        return _make_dispatcher(self)

    @lazy
    def _native_reference(self) -> KernelDispatcher:
        return _make_dispatcher(self, "numba")

    @lazy
    def _python_reference(self) -> KernelDispatcher:
        return _make_dispatcher(self, "python")

    @lazy
    def _caller(self) -> Callable[P, R]:
        return self._dispatcher.caller()

    @property
    def _numba_type_(self) -> Any:
        return self._dispatcher.prepare()._numba_type_


def _make_dispatcher(kernel: Kernel[..., Any], reference: str | None = None) -> KernelDispatcher:
    with collect_seldom():
        from ast_tools.backend.dispatch import KernelDispatcher  # Decorating does not import Numba.

    return KernelDispatcher(kernel, reference)


def as_kernel(function: Any) -> Kernel[..., Any]:
    """Return a kernel for the function, `@njit` function or kernel under a decorator."""
    if isinstance(function, staticmethod):
        return as_kernel(function.__func__)
    if isinstance(function, Kernel):
        return function
    if isinstance(function, FunctionType):
        return Kernel(function)
    if "numba" in sys.modules:
        from ast_tools.numba_api.internals import CPUDispatcher

        if isinstance(function, CPUDispatcher):
            return Kernel(function.py_func, (), Settings.of_dispatcher(function))
    raise TypeError(
        f"expected a function, an @njit function or a kernel, not {type(function).__name__}"
    )
