"""A baseline is what a kernel would be without ast_tools: Numba's own, down to its last callee."""

from __future__ import annotations

from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

from numba.extending import register_jitable

from ast_tools.backend import callees, origins
from ast_tools.backend.dispatch import KernelDispatcher
from ast_tools.backend.freezing import ModuleProxy, bind, unbound_copy
from ast_tools.backend.reachability import outer_values
from ast_tools.compiler.ir.decisions import FollowsNumpy, select
from ast_tools.dropin.dispatcher import Jitted
from ast_tools.host.frozen import is_released
from ast_tools.kernel import Kernel
from ast_tools.numba_api import callees as numba_callees
from ast_tools.numba_api import dispatchers
from ast_tools.numba_api.internals import CPUDispatcher
from ast_tools.report.views.behaviour import function_of


class Unchecked(Exception):
    """A kernel cannot be compared. The message says why, in a clause."""


class Baselines:
    """Makes baselines, and shares the callees among them."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[object, Any]] = {}

    def convert(self, value: Any) -> Any:
        """Return the value with each kernel that can be reached from it replaced by Numba's."""
        if known := self._made.get(id(value)):
            return known[1]
        if type(value) in (Jitted, CPUDispatcher) and not origins.is_library(value.__module__):
            return self._rebuild(value)
        if isinstance(value, Kernel):
            return self.convert(value._dispatcher)
        if isinstance(value, KernelDispatcher):
            is_numpy = select(value.latest().rewritten.decisions, FollowsNumpy)
            return value._kernel.py_func if is_numpy else value._kernel._reference()  # type: ignore[attr-defined]
        if is_released(value):
            raise Unchecked("it reads a global array whose memory has been closed")
        if (
            isinstance(value, FunctionType)
            and function_of(value)
            and numba_callees.is_jitable(value)
        ):
            return self._register(value)
        if isinstance(value, ModuleType) and not origins.is_library(value.__name__):
            return ModuleProxy(value, self.convert)
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(self.convert, value))
        return value

    def copy_function(self, dispatcher: Any) -> FunctionType:
        """Return a dispatcher's function, with the outer values that it was compiled with."""
        function = unbound_copy(dispatcher.py_func)
        self._bind(function, _frozen_state(dispatcher).scope)
        return function

    def _rebuild(self, dispatcher: Any) -> Any:
        state, function = _frozen_state(dispatcher), unbound_copy(dispatcher.py_func)
        function.__defaults__, options = (
            self.convert(function.__defaults__),
            {**dispatcher.targetoptions},
        )
        if state.flags:  # A callee keeps what it inherited from its first caller.
            flags = state.flags.fastmath
            options["fastmath"] = flags if isinstance(flags, bool) else set(flags)
            options["error_model"] = state.flags.error_model
        plain = CPUDispatcher(function, dispatcher.locals, options)
        self._made[id(dispatcher)] = dispatcher, plain  # A recursive function reaches itself.
        try:
            self._bind(function, state.scope)
            if signatures := dispatchers.fixed_signatures(dispatcher):
                for signature in signatures:
                    plain.compile(signature)
                plain.disable_compile()
        except BaseException:
            del self._made[id(dispatcher)]
            raise
        return plain

    def _register(self, helper: FunctionType) -> FunctionType:
        """Return a copy of a `register_jitable` function, which may call kernels too."""
        function, options = unbound_copy(helper), numba_callees.overloads_of(helper)[0][1]
        self._made[id(helper)] = helper, register_jitable(**options or {})(function)
        self._bind(function, outer_values(helper))
        return function

    def _bind(self, function: FunctionType, scope: Mapping[str, object]) -> None:
        for name, value in scope.items():
            bind(function, name, self.convert(value))


def _frozen_state(dispatcher: Any) -> callees.FrozenState:
    state = callees.frozen_state(dispatcher.py_func, list(dispatcher.overloads.values()))
    if state.is_stale:
        name = dispatcher.py_func.__name__
        raise Unchecked(f"a global of `{name}` has changed since it was compiled")
    return state
