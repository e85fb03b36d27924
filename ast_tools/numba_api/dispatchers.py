"""These functions work on the signatures of Numba's dispatchers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core import sigutils, types
from numba.core.dispatcher import OmittedArg
from numba.core.registry import cpu_target
from numba.core.typing.templates import Signature

from ast_tools.numba_api.internals import Arguments

__all__ = ["OmittedArg", "Signature"]


def is_signature(value: object) -> bool:
    """Return whether `numba.jit` would read this first argument as one or more signatures."""
    return isinstance(value, list) or sigutils.is_signature(value)


def parse_signature(given: Any) -> Any:
    """Return the `Signature` for a string, tuple or signature. Its return type may be None."""
    arguments, returns = sigutils.normalize_signature(given)
    return Signature(returns, tuple(arguments), None)


def fixed_signatures(dispatcher: Any) -> tuple[Any, ...]:
    """Return the signatures that a dispatcher is limited to, or () if it can compile more."""
    return () if dispatcher._can_compile else tuple(dispatcher.nopython_signatures)


def best_signature(signatures: Sequence[Any], arguments: Arguments) -> Any:
    """Return the signature that Numba would choose for a call with these types, or None."""
    return cpu_target.typing_context.resolve_overload("", signatures, arguments, {})


def with_own_defaults(dispatcher: Any, signature: Any) -> Any:
    """Give each omitted argument the function's own default. A copy of a NaN would not equal it."""
    parameters = dispatcher._compiler.pysig.parameters.values()
    arguments = tuple(
        types.Omitted(parameter.default) if isinstance(kind, types.Omitted) else kind
        for kind, parameter in zip(signature.args, parameters, strict=True)
    )
    return signature.replace(args=arguments)
