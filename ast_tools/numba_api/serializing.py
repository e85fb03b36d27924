"""These functions take compiled code apart for the disk cache, and put it together again."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
import numba
from llvmlite import binding
from numba.cloudpickle import cloudpickle
from numba.core import compiler, environment, types
from numba.core.registry import cpu_target

from ast_tools.numba_api.deferred import DeferredResult
from ast_tools.numba_api.images import Image
from ast_tools.numba_api.internals import load_extensions
from ast_tools.numba_api.libraries import Library

_POOL_SYMBOLS = {"get_num_threads", "set_num_threads", "get_thread_id", "numba_parallel_for"}


@dataclass(frozen=True)
class StoredResult:
    """A deferred result as plain data. `images` is empty if the function has only been typed."""

    signature: Any
    flags: Any
    description: Any = None
    images: tuple[tuple[str, Image], ...] = ()  # "" for the function, and each wrapper's symbol

    @classmethod
    def of(cls, result: DeferredResult) -> StoredResult:
        if (code := result.code) is None:
            return cls(result.signature, result.flags)
        description = copy.copy(code.fndesc)
        description.typemap = description.calltypes = description.global_dict = None
        libraries = {"": code.library, **code.library.wrappers}
        images = tuple((symbol, library.closure()[0]) for symbol, library in libraries.items())
        return cls(result.signature, result.flags, description, images)

    def restore(self, arguments: tuple[Any, ...]) -> DeferredResult:
        """Return the result for these live types, which their own pickles may not equal."""
        signature = self.signature.replace(args=arguments)
        result = DeferredResult(signature, self.flags, None)
        if self.images:
            name = self.description.qualname
            libraries = {symbol: library_of(image, name) for symbol, image in self.images}
            library = libraries.pop("")
            library.wrappers.update(libraries)
            code = compiler.compile_result(
                signature=signature,
                fndesc=self.description,
                library=library,
                environment=rebuild_environment(self.description.env_name, "", []),
                reload_init=list(library._reload_init),
            )
            result.set_code(code)
        return result


def reduce(value: Any) -> Any:
    """Return how to pickle an object whose own pickle would tie it to this process, or None."""
    if isinstance(value, types.Dispatcher):
        return types.Dispatcher, (value.dispatcher,)
    if isinstance(value, types.ClassInstanceType):
        return type(value), (value.class_type,)
    if isinstance(value, environment.Environment):
        return rebuild_environment, (value.env_name, value.globals.get("__name__"), value.consts)
    return None


def library_of(image: Image, name: str) -> Library:
    return Library.of_image(cpu_target.target_context.codegen(), name, image)


def rebuild_environment(name: str, module: str, constants: list[Any]) -> Any:
    if (found := environment.lookup_environment(name)) is None:
        found = environment.Environment(vars(sys.modules.get(module, numba)))
        found.consts[:], found.env_name = constants, name
        environment.Environment._memo[name] = found
    return found


def can_link(images: Iterable[Image]) -> bool:
    """Prepare the process for stored code, and return whether it has every symbol that is used.

    Compiling the code would have defined some of them, and LLVM aborts on one that is missing.
    """
    missing: set[str] = set()
    for image in images:
        for set_up in image.set_up:
            set_up()
        missing |= image.imports
    if missing := _find_missing(missing):
        load_extensions()
    if missing & _POOL_SYMBOLS:
        numba.get_num_threads()
    return not _find_missing(missing)


def _find_missing(symbols: set[str]) -> set[str]:
    return {name for name in symbols if not binding.address_of_symbol(name)}


def claim_class_token(token: str, cls: type) -> bool:
    """Make stored code use this class, and not a copy. Return False if it uses another already."""
    return cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.setdefault(token, cls) is cls


def class_tokens(cls: type) -> list[str]:
    """Return the tokens by which the pickles in compiled code name a class that has no path."""
    return [x for x, found in cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.items() if found is cls]
