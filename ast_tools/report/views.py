"""A kernel's rewrite, as text."""

from __future__ import annotations

import ast
import difflib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ast_tools.backend.specialisation import Specialisation
    from ast_tools.kernel import Kernel


def source(kernel: Kernel[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    return _chosen(kernel, args, kwargs).source


def diff(kernel: Kernel[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    chosen = _chosen(kernel, args, kwargs)
    definition = chosen.captured.tree()
    before = chosen.captured.lines[definition.lineno - 1 : definition.end_lineno]
    before = tuple(line.removeprefix(before[0][: definition.col_offset]) for line in before)
    after = chosen.rewritten.body.splitlines()
    return "\n".join(difflib.unified_diff(before, after, "before", "after", lineterm=""))


def tree(kernel: Kernel[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    import astor

    return astor.dump_tree(ast.parse(source(kernel, args, kwargs)))


def explain(kernel: Kernel[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    rewritten = _chosen(kernel, args, kwargs).rewritten
    sections: dict[tuple[int, str], list[str]] = {}
    for note in rewritten.notes:
        sections.setdefault((note.line, note.subject), []).append(f"  {note.topic}: {note.text}")
    lines = [f"@{decorator}" for decorator in rewritten.schedule]
    for (line, subject), notes in sorted(sections.items()):
        lines += [f"{subject or kernel.__name__}, line {line}", *notes]
    return "\n".join(lines) or f"{kernel.__name__} is compiled as it stands."


def _chosen(
    kernel: Kernel[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Specialisation:
    return kernel._specialise(args, kwargs) if args or kwargs else kernel._latest()
