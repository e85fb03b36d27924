"""`inspect_loops` reads LLVM's optimised IR to find out whether each loop runs in vectors.

It looks only at the statements that the call would reach, and believes in a vector loop of LLVM's
only if the loop is long enough to enter it.
"""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ast_tools.compiler.ir.decisions import Place
from ast_tools.report.views.behaviour import Behaviour, lines_of
from ast_tools.report.views.notes import Compiled

_METADATA = re.compile(r"^!(\d+) = (?:distinct )?!(DILocation|DISubprogram|DIFile)\((.*)\)$", re.M)
_INSTRUCTION = re.compile(r"^  (?:%\S+ = )?(?:tail )?(\w+) (.*), !dbg !(\d+)", re.M)
# LLVM's loop vectorizer gives these names to a loop's first block, and to its next index.
_VECTOR_LOOP = re.compile(
    r"^(?:vec\.epilog\.)?vector\.body\S*:.*?%index\.next\S* = add [^\n]*?, (\d+).*?^  br ",
    re.M | re.S,
)
_VECTOR = re.compile(r"<(?:vscale x )?(\d+) x (\w+)>")
# Only these opcodes count as vector work. Others, such as shuffles, are often hoisted out of loops.
_MEMORY = ("load", "store")
_ARITHMETIC = "add sub mul and or xor shl lshr ashr icmp fadd fsub fmul fdiv fneg fcmp call".split()
_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}
_LIBM = re.compile(
    r"@(?:llvm\.|numba_)?(exp2?|expm1|log(?:2|10|1p)?|a?(?:sin|cos|tan)h?|atan2|pow|erfc?|cbrt)f?[.(]"
)
_BULK = re.compile(r"@llvm\.(memset|memcpy|memmove)\.")


@dataclass(frozen=True)
class _Instruction:
    opcode: str
    text: str
    is_own: bool  # It comes from the line itself, and not from a function that the line calls.
    step: int  # the iterations in one pass of the LLVM vector loop that holds it, or 0
    libm: str  # a function of the C library that it calls, or that its LLVM vector loop does


_ByLine = dict[int, list[_Instruction]]


def inspect_loops(run: Behaviour) -> list[Compiled]:
    """Describe the machine code of each innermost loop that would run."""
    code = run.code
    if code is None or code.arguments is None or code.is_interpreted or not run.sites:
        return []
    by_line: _ByLine = defaultdict(list)
    for line, instruction in _parse_instructions(code.traced_llvm, code.filename):
        by_line[line].append(instruction)
    return [_describe_loop(run, place, by_line) for place in run.sites]


def _within(node: Any, by_line: _ByLine) -> list[_Instruction]:
    return [instruction for line in lines_of(node) for instruction in by_line[line]]


def _describe_loop(run: Behaviour, place: Place, by_line: _ByLine) -> Compiled:
    parts = [(visit, _within(visit.node, by_line)) for visit in run.sites[place]]
    # LLVM merges statements and drops their lines, so one of our own vector loops is read whole.
    every = [x for _, own in parts for x in own]
    explicit = {visit.context.loop for visit, _ in parts if visit.context.is_vector}
    if text := _describe_vectors(whole := [x for each in explicit for x in _within(each, by_line)]):
        return _with_math_calls(run, Compiled(place, text, is_vectorized=True), whole + every)
    entered, short = [], []
    for visit, own in parts:
        trips = visit.context.trips
        if steps := [x.step for x in own if x.step and x.is_own and _VECTOR.search(x.text)]:
            if trips is not None and trips < min(steps):
                short.append((trips, min(steps)))
            else:
                usable = [x for x in own if x.step and (trips is None or x.step <= trips)]
                entered.append((usable, 0 if trips else min(steps)))
    if text := _describe_vectors([x for usable, _ in entered for x in usable]):
        least = min(least for _, least in entered)
        text = f"vectorised only if it has at least {least} iterations" if least else text
        return _with_math_calls(run, Compiled(place, text, True, least), every)
    bulk = (_BULK.search(x.text) for x in every if x.is_own)
    if _only_copies(run.statement_at(place.line)) and (
        name := next((match[1] for match in bulk if match), "")
    ):
        return Compiled(place, f"replaced by {name}", is_vectorized=False)
    trips, least = max(short, default=(None, 0))
    return Compiled(place, "scalar", False, least, is_scalar=True, trips=trips)


def _with_math_calls(run: Behaviour, code: Compiled, instructions: list[_Instruction]) -> Compiled:
    """A vector loop that calls the C library for each lane has about the speed of a scalar one."""
    name = next((x.libm for x in instructions if x.libm), "")
    if not name or run.has_vector_math:
        return code
    text = f"has vectors, but calls the C library's `{name}` for one number at a time"
    return Compiled(code.place, text, is_vectorized=False)


def _find_libm(text: str) -> str:
    return match[1] if (match := _LIBM.search(text)) else ""


def _only_copies(node: ast.stmt) -> bool:
    """Return whether a loop or statement does nothing but store numbers or elements in arrays."""
    if isinstance(node, ast.For):
        return all(map(_only_copies, node.body))
    if not isinstance(node, ast.Assign) or not isinstance(node.targets[0], ast.Subscript):
        return False
    return isinstance(node.value, ast.Constant | ast.Name | ast.Subscript | ast.UnaryOp)


def _describe_vectors(instructions: list[_Instruction]) -> str:
    shapes = [
        (instruction.opcode, int(match[1]), match[2])
        for instruction in instructions
        if instruction.opcode in (*_MEMORY, *_ARITHMETIC)
        and (match := _VECTOR.search(instruction.text))
    ]
    if not shapes:
        return ""
    # Interleaved data is loaded wider than it is computed, and a tail may have narrower vectors.
    computed = [lanes for opcode, lanes, _ in shapes if opcode not in _MEMORY]
    width = max(computed or [lanes for _, lanes, _ in shapes])
    kinds = Counter((kind, opcode in _MEMORY) for opcode, lanes, kind in shapes if lanes == width)
    kind, _ = max(kinds, key=lambda key: (key[0] in _FLOATS, key[1], kinds[key]))
    element = _FLOATS.get(kind) or {"i1": "bool", "ptr": "address"}.get(kind, f"int{kind[1:]}")
    return f"vectorised, {width} x {element}"


def _parse_instructions(llvm: str, filename: str) -> Iterator[tuple[int, _Instruction]]:
    """Yield each instruction that came from the rewritten module, with its line there."""
    nodes = {
        number: dict(re.findall(r'(\w+): !?("[^"]*"|\w+)', fields))
        for number, _, fields in _METADATA.findall(llvm)
    }

    def is_ours(location: dict[str, str]) -> bool:
        file = nodes.get(nodes.get(location["scope"], {}).get("file", ""), {})
        # Compare only the prefix that all rewritten modules share: LLVM escapes non-ASCII names.
        return file.get("filename", "")[1:].startswith(filename.partition(" ")[0])

    steps = {
        found.start(): (int(loop[1]), _find_libm(loop[0]))
        for loop in _VECTOR_LOOP.finditer(llvm)
        for found in _INSTRUCTION.finditer(llvm, loop.start(), loop.end())
    }
    for found in _INSTRUCTION.finditer(llvm):
        first = location = nodes.get(found[3])
        while location and not is_ours(location):
            location = nodes.get(location.get("inlinedAt", ""))
        if location:
            step, libm = steps.get(found.start()) or (0, _find_libm(found[2]))
            yield (
                int(location["line"]),
                _Instruction(found[1], found[2], location is first, step, libm),
            )
