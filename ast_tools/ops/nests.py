"""The nest generator writes a plain, unpadded loop nest from the labels of its arrays.

for n in range(out.shape[0]):           # a sum pooling with layout "n0c" and stride 2
    for o0 in range(out.shape[1]):
        for g in range(out.shape[2]):
            total = neutral
            for r0 in range(window[0]):
                total += x[n, 2 * o0 + r0, g]
            out[n, o0, g] = total
"""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ast_tools.ops.layouts import SPATIAL

Storage = Literal["plain", "phases", "taps", "tables"]


@dataclass(frozen=True)
class Slide:
    """How the nest finds tap `r` of output `o` along one spatial axis of its input.

    "plain" leaves the axis as it is. "phases" (polyphase) stores a row for each remainder of the
    stride, and "taps" (im2col) a row for each tap, so neighbouring outputs read adjacent elements.
    With "tables", all spatial axes are flattened, and the nest looks up where rows and taps start.
    """

    storage: Storage = "plain"
    stride: int = 1
    dilation: int = 1

    def index(self, label: str, is_last: bool) -> str:
        output, tap = f"o{label}", f"r{label}"
        if self.storage == "tables":  # `max` spares each access the test for a negative index.
            return "max(rows[o0], 0) + max(taps[r1], 0) + o1"
        if self.storage == "taps":
            return output if is_last else f"{tap}, {output}"
        return f"{_times(self.stride, output)} + {_times(self.dilation, tap)}"


@dataclass(frozen=True)
class Nest:
    """What the text of a generated loop nest depends on. This is not the compiler's `Nest`."""

    kind: str  # "conv", "quantized conv", "max", "min" or "sum"
    input: str
    filter: str  # empty for a pooling
    output: str
    slides: tuple[Slide, ...]
    constants: tuple[tuple[str, int], ...] = ()  # literal trip counts of reduction loops, by label
    accumulator: str = "float32"

    @property
    def channels(self) -> str:
        """The output's channel labels, which also index the bias."""
        return "".join(label for label in "gk" if label in self.output)

    @property
    def has_tables(self) -> bool:
        return self.slides[0].storage == "tables"

    def text(self) -> str:
        return _format_conv(self) if self.filter else _format_pool(self)

    def function(self) -> Callable[..., None]:
        """Define the nest as a function whose source the decorators can find."""
        text = self.text()
        file = f"<ast_tools.ops {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
        linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
        scope: dict[str, Any] = {"__name__": "nest", "np": np}
        exec(compile(text, file, "exec", dont_inherit=True), scope)
        return scope["conv" if self.filter else "pool"]


def loop_of(label: str) -> str:
    """Return the name of the loop over an output's label."""
    return f"o{label}" if label in SPATIAL else label


def _format_conv(nest: Nest) -> str:
    channel = ", ".join(nest.channels)
    pixel, weight = _format_input(nest), f"w[{', '.join(map(_reduction_loop_of, nest.filter))}]"
    parameters, update = "w, bias", f"total += {pixel} * {weight}"
    if nest.kind == "quantized conv":
        parameters += ", x_zero, w_zero"
        product = f"(np.int32({pixel}) - x_zero) * (np.int32({weight}) - w_zero[{channel}])"
        update = f"total = np.int32(total + {product})"
    reduced = {label: f"w.shape[{at}]" for at, label in enumerate(nest.filter) if label not in "gk"}
    return _format_nest(nest, "conv", parameters, f"bias[{channel}]", reduced, [update])


def _format_pool(nest: Nest) -> str:
    value = _format_input(nest)
    if nest.kind != "sum":
        # A NaN wins, and then stays, as it compares false with everything.
        better = f"(value {'>' if nest.kind == 'max' else '<'} total) | (value != value)"
        update = [f"value = {value}", f"total = value if {better} else total"]
    elif nest.accumulator.startswith("float"):
        update = [f"total += {value}"]
    else:
        update = [f"total = np.{nest.accumulator}(total + np.{nest.accumulator}({value}))"]
    reduced = {label: f"window[{label}]" for label in SPATIAL[: len(nest.slides)]}
    reduced = {"1": "len(taps)"} if nest.has_tables else reduced
    return _format_nest(nest, "pool", "window, neutral", "neutral", reduced, update)


def _format_nest(
    nest: Nest, name: str, operands: str, start: str, reduced: dict[str, str], update: list[str]
) -> str:
    """Write a loop for each label of the output, round a loop for each reduced label."""
    constants = dict(nest.constants)
    # All the filters take their turn on a row while its inputs are in the cache.
    order = nest.output.replace("k0", "0k") if nest.has_tables else nest.output
    outer = [f"for {loop_of(x)} in range(out.shape[{nest.output.index(x)}]):" for x in order]
    inner = [
        f"for {_reduction_loop_of(label)} in range({constants.get(label, count)}):"
        for label, count in reduced.items()
    ]
    store = f"out[{', '.join(map(loop_of, nest.output))}] = total"
    body = [f"total = {start}", *_nest_lines(inner, update), store]
    inputs = "x, rows, taps" if nest.has_tables else "x"
    header = f"def {name}({inputs}, {operands}, out):"
    return "\n".join(_nest_lines([header, *outer], body)) + "\n"


def _nest_lines(headers: list[str], body: list[str]) -> list[str]:
    for header in reversed(headers):
        body = [header, *(f"    {line}" for line in body)]
    return body


def _format_input(nest: Nest) -> str:
    last = SPATIAL[len(nest.slides) - 1]
    indices = [nest.slides[int(x)].index(x, x == last) if x in SPATIAL else x for x in nest.input]
    if nest.slides[-1].storage == "taps":
        indices.insert(nest.input.index("0"), f"r{last}")
    return f"x[{', '.join(indices)}]"


def _reduction_loop_of(label: str) -> str:
    return f"r{label}" if label in SPATIAL else label


def _times(factor: int, variable: str) -> str:
    return variable if factor == 1 else f"{factor} * {variable}"
