"""A schedule in the making: steps that are known to apply, and the function after them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges.solver import TooHard
from ast_tools.compiler.edits.lengths import Lengths
from ast_tools.compiler.edits.names import is_called
from ast_tools.compiler.ir.decisions import Skipped
from ast_tools.compiler.lowering.finish import lowered
from ast_tools.compiler.schedule.exceptions import Order, Precheck
from ast_tools.compiler.transforms.split import Split
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.errors import TransformError


@dataclass(frozen=True)
class Draft:
    function: ir.Function
    steps: tuple[ir.Step, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    threads: bool = True  # Without them, a `tile_map` only tiles.
    is_helper: bool = False  # Compiled code calls it, perhaps for each element.
    most: Lengths = ()  # The steps lose on longer loops than these.
    lengths: Lengths = ()  # of loops, as far as a caller expects them
    order: Order | None = None  # of the nest that is being planned, if that may raise
    checks: tuple[Precheck, ...] = ()  # These come before the steps, and no decorator spells them.

    def attempt(self, subject: ir.For, *steps: ir.Step, whole: bool = True) -> tuple[Draft, bool]:
        """The draft with all of these steps, or else with a note of why not.

        Unless `whole`, marks on loops are left unchecked.
        """
        function = self.function
        if not self.threads:
            steps = tuple(serial for step in steps for serial in _without_threads(step))
        try:
            for step in steps:
                function = ir.applied(step.apply, function)
            if self.order and steps and (why := self.order.objection(function)):
                return self.declining(subject, f"{', '.join(map(str, steps))}. {why}"), False
            if whole:
                lowered(function)
        except (TransformError, TooHard) as error:
            cause = getattr(error, "cause", "") or getattr(error, "summary", "too hard to decide")
            return self.declining(subject, f"{', '.join(map(str, steps))}. {cause}"), False
        return replace(self, function=function, steps=self.steps + steps), True

    def first_of(self, subject: ir.For, *options: list[ir.Step]) -> tuple[Draft, bool]:
        """Take the first of these lists of steps that applies."""
        draft, done = self, False
        for steps in dict.fromkeys(map(tuple, filter(None, options))):
            draft, done = draft.attempt(subject, *steps)
            if done:
                break
        return draft, done

    def declining(self, subject: ir.For, why: str, kind: type[Skipped] = Skipped) -> Draft:
        return replace(self, skipped=(*self.skipped, kind(subject.place, why)))

    def name(self, loop: ir.For) -> str:
        """Numbered if the user's source has several loops of that name, in any nest."""
        kin = (x for x in ir.loops(self.function.body) if {*x.origins} & {*loop.origins})
        numbers = {label.partition("#")[2] for x in kin for label in x.labels + x.aliases} - {""}
        return loop.labels[1] if len(numbers) > 1 and loop.labels[1:] else loop.name

    @property
    def is_split(self) -> bool:
        return any(isinstance(step, Split) for step in self.steps)

    def loop(self, name: str) -> ir.For | None:
        found = [loop for loop in ir.loops(self.function.body) if is_called(loop, name)]
        return found[0] if len(found) == 1 else None


def _without_threads(step: ir.Step) -> list[ir.Step]:
    if not isinstance(step, TileMap):
        return [step]
    split = step.split if isinstance(step.split, tuple) else ()
    sizes = tuple((name, size) for name, size in split if isinstance(size, int) and size > 1)
    return [Tile(sizes)] if sizes else []


def outer(name: str) -> str:
    return _split(name, "outer")


def inner(name: str) -> str:
    return _split(name, "inner")


def head(name: str) -> str:
    return _split(name, "head")


def _split(name: str, suffix: str) -> str:
    stem, mark, number = name.partition("#")
    return f"{stem}_{suffix}{mark}{number}"
