"""`inspect_loops` reads LLVM's optimised IR to find out whether each loop was vectorized."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ast_tools.compiler.ir.decisions import Place
from ast_tools.report.views.notes import Compiled
from ast_tools.report.views.overview import loop_name
from ast_tools.runtime.guards import guard_failed

if TYPE_CHECKING:
    from ast_tools.backend.specialisation import Specialisation

_METADATA = re.compile(r"^!(\d+) = (?:distinct )?!(DILocation|DISubprogram|DIFile)\((.*)\)$", re.M)
_INSTRUCTION = re.compile(r"^  (?:%\S+ = )?(?:tail )?(\w+) (.*), !dbg !(\d+)", re.M)
_VECTOR = re.compile(r"<(?:vscale x )?(\d+) x (\w+)>")
# Only these opcodes count as vector work. Others, such as shuffles, are often hoisted out of loops.
_MEMORY = ("load", "store")
_ARITHMETIC = "add sub mul and or xor shl lshr ashr icmp fadd fsub fmul fdiv fneg fcmp call".split()
_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}
_BULK = re.compile(r"@llvm\.(memset|memcpy|memmove)\.")


@dataclass(frozen=True)
class _Instruction:
    line: int  # of the rewritten module
    opcode: str
    text: str


def inspect_loops(chosen: Specialisation) -> list[Compiled]:
    """Describe the machine code of each source loop that is innermost or holds vector code."""
    if chosen.arguments is None or chosen.is_interpreted or not chosen.rewritten.decorator:
        return []
    owners, innermost = _map_lines_to_loops(chosen)
    if not owners:
        return []
    found: dict[int, list[_Instruction]] = defaultdict(list)
    for instruction in _parse_instructions(chosen.traced_llvm, chosen.filename):
        if instruction.line in owners:
            found[owners[instruction.line]].append(instruction)
    nodes = ast.walk(chosen.captured.tree())
    names = {node.lineno: loop_name(node) for node in nodes if isinstance(node, ast.For)}
    results = []
    for line in sorted(set(owners.values()) & set(names)):
        text = _describe_vectors(found[line])
        if text or line in innermost:
            place = Place("loop", line, names[line])
            description = text or _describe_scalar(found[line])
            results.append(Compiled(place, description, is_vectorized=bool(text)))
    return results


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


def _describe_scalar(instructions: list[_Instruction]) -> str:
    bulk = (_BULK.search(instruction.text) for instruction in instructions)
    return next((f"replaced by {match[1]}" for match in bulk if match), "scalar")


def _parse_instructions(llvm: str, filename: str) -> Iterator[_Instruction]:
    """Yield each instruction that came from the rewritten module, or was inlined into it."""
    nodes = {
        number: dict(re.findall(r'(\w+): !?("[^"]*"|\w+)', fields))
        for number, _, fields in _METADATA.findall(llvm)
    }

    def is_ours(location: dict[str, str]) -> bool:
        file = nodes.get(nodes.get(location["scope"], {}).get("file", ""), {})
        # Compare only the prefix that all rewritten modules share: LLVM escapes non-ASCII names.
        return file.get("filename", "")[1:].startswith(filename.partition(" ")[0])

    for opcode, text, number in _INSTRUCTION.findall(llvm):
        location = nodes.get(number)
        while location and not is_ours(location):
            location = nodes.get(location.get("inlinedAt", ""))
        if location:
            yield _Instruction(int(location["line"]), opcode, text)


def _map_lines_to_loops(chosen: Specialisation) -> tuple[dict[int, int], set[int]]:
    """Map each rewritten line that does the user's work in a loop to that loop's source line.

    Also return the source lines of the loops that are innermost in the rewrite. Merging partial
    results is not the user's work, and neither is the path that a failed guard takes.
    """
    origins = chosen.origins
    bodies = (n.body for n in ast.walk(chosen.captured.tree()) if isinstance(n, ast.For))
    work = {
        node.lineno
        for body in bodies
        for statement in body
        for node in ast.walk(statement)
        if isinstance(node, ast.stmt) and not isinstance(node, ast.For)
    }
    owners: dict[int, int] = {}
    innermost: set[int] = set()

    def visit(node: ast.AST, loop: ast.For | None) -> None:
        if isinstance(node, ast.If) and is_fallback(node.body[0]):
            children: list[ast.AST] = list(node.orelse)
        elif isinstance(node, ast.FunctionDef) and len(node.decorator_list) > 1:  # `@on_demand`
            children = []
        else:
            children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.For):
            loop = node
        elif isinstance(node, ast.stmt | ast.expr) and loop and origins[node.lineno - 1] in work:
            owners[node.lineno] = origins[loop.lineno - 1]
            if not any(isinstance(n, ast.For) for part in loop.body for n in ast.walk(part)):
                innermost.add(origins[loop.lineno - 1])
        for child in children:
            visit(child, loop)

    def is_fallback(statement: ast.stmt) -> bool:
        call = statement.value if isinstance(statement, ast.Expr) else None
        name = getattr(call.func, "id", "") if isinstance(call, ast.Call) else ""
        return chosen.rewritten.bindings.get(name) is guard_failed

    visit(ast.parse(chosen.source), None)
    return owners, innermost
