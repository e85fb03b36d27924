"""The steps that a kernel holds. Their code loads only when there is something to rewrite."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ast_tools import ir

_HOMES = {
    "Collapse": "transforms.collapse",
    "Cutoff": "transforms.cutoff",
    "Fuse": "transforms.fuse",
    "Optimize": "schedule.optimize",
    "ParallelSections": "transforms.sections",
    "Peel": "transforms.peel",
    "Reorder": "transforms.reorder",
    "Skew": "transforms.skew",
    "Split": "transforms.split",
    "Stage": "transforms.stage",
    "Tile": "transforms.tile",
    "TileMap": "transforms.tile_map",
    "UnrollBy": "transforms.unroll",
    "Unswap": "transforms.unswap",
    "Vectorize": "transforms.vectorize",
}


@dataclass(frozen=True)
class Request:
    """A step's class by name, and its fields in order."""

    kind: str
    fields: tuple[Any, ...]

    def step(self) -> ir.Step:
        module = importlib.import_module(f"ast_tools.{_HOMES[self.kind]}")
        return getattr(module, self.kind)(*self.fields)  # type: ignore[no-any-return]

    def __str__(self) -> str:
        return str(self.step())
