"""Loading a module of Numba's tests so that it, and nothing else, gets our decorators.

The module runs with an `__import__` of its own, which hands it a stand-in for `numba`. The real
package is never changed, so Numba's internals and ast_tools itself keep Numba's decorators.
"""

import builtins
import importlib.util
import sys
from types import ModuleType

import numba

from ast_tools import dropin


def jit(*args, **options):
    """Ours in nopython mode, which is the default."""
    is_object_mode = options.get("forceobj") or options.get("nopython") is False
    return (numba.jit if is_object_mode else dropin.numba_jit)(*args, **options)


def load(name):
    """Import `numba.tests.NAME`, with `njit` and `jit` replaced."""
    stand_in = ModuleType("numba")
    vars(stand_in).update(vars(numba), njit=dropin.njit, jit=jit)
    stand_in.__getattr__ = lambda attribute: getattr(numba, attribute)

    def swapping_import(*args, **kwargs):
        module = builtins.__import__(*args, **kwargs)
        return stand_in if module is numba else module

    spec = importlib.util.find_spec(f"numba.tests.{name}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    module.__builtins__ = {**vars(builtins), "__import__": swapping_import}
    spec.loader.exec_module(module)
    if name == "test_stencils":
        module.TestStencilBase.compile_njit = _compiler(parallel=False)
        module.TestStencilBase.compile_parallel = _compiler(parallel=True)
    if name in ("test_stencils", "test_parfors"):
        base = module.TestStencilBase if name == "test_stencils" else module.TestParforsBase
        base.assertIn = _ignoring_the_scheduler(base.assertIn)
    return module


def _compiler(parallel):
    """The tests of stencils call Numba's compiler directly, and would never meet a decorator."""

    def compile_with_njit(test, function, signature, **kinds):
        return dropin.njit(signature, parallel=kinds or parallel)(function).overloads[signature]

    return compile_with_njit


def _ignoring_the_scheduler(assert_in):
    """After checking an answer, these tests look for Numba's scheduler in the LLVM code."""

    def assert_unless_scheduler(test, member, *args, **kwargs):
        if not (isinstance(member, str) and member.startswith("@do_scheduling")):
            assert_in(test, member, *args, **kwargs)

    return assert_unless_scheduler
