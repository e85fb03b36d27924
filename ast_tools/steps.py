"""The public rewrites, one a file. They load only when there is something to rewrite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Request:
    """A step's class by name, and its fields in order. Pickles of kernels name this class."""

    kind: str
    fields: tuple[Any, ...]
