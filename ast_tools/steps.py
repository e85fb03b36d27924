"""A decorator records its step as a `Request`, so decorating does not load the compiler."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Request:
    """The name of a step's class, and its fields in order. Pickles of kernels name this class."""

    kind: str
    fields: tuple[Any, ...]
