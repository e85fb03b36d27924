"""This pass prints the state between two other passes, and changes nothing."""

from __future__ import annotations

import ast
import os
import pprint
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ast_tools.passes import trees
from ast_tools.passes.base import PASS_ARGS_T, Metadata, Pass
from ast_tools.stack import SymbolTable


@dataclass(frozen=True)
class debug(Pass):
    """Print the tree, its text or its names, and change nothing.

    The report goes to `file` if that is given, after its contents if `append` is set. The original
    file's name and lines need `apply_passes(..., debug=True)`. `interactive` starts the debugger.
    """

    dump_ast: bool = False
    dump_src: bool = False
    dump_env: bool = False
    file: str | os.PathLike[str] | None = None
    append: bool | None = None
    dump_source_filename: bool = False
    dump_source_lines: bool = False
    interactive: bool = False

    def rewrite(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        report = "".join(
            f"BEGIN {title}\n{text.rstrip()}\nEND {title}\n\n"
            for title, text in self._parts(tree, env, metadata)
        )
        if self.file is None:
            print(report, end="")
        else:
            with open(self.file, "a" if self.append else "w", encoding="utf-8") as stream:
                stream.write(report)
        if self.interactive:
            breakpoint()
        return tree, env, metadata

    def _parts(self, tree: Any, env: SymbolTable, metadata: Metadata) -> Iterator[tuple[str, str]]:
        if self.dump_ast:
            yield "AST", ast.dump(tree, indent=4) if isinstance(tree, ast.AST) else repr(tree)
        if self.dump_src:
            yield "SRC", trees.text_of(tree)
        if self.dump_env:
            yield "ENV", pprint.pformat({name: env[name] for name in env if name != "__builtins__"})
        if (self.dump_source_filename or self.dump_source_lines) and "source_lines" not in metadata:
            wanted = "filename" if self.dump_source_filename else "lines"
            raise ValueError(f"Cannot dump source {wanted} without apply_passes(..., debug=True)")
        if self.dump_source_filename:
            yield "SOURCE_FILENAME", metadata["source_filename"]
        if self.dump_source_lines:
            lines, first = metadata["source_lines"]
            yield "SOURCE_LINES", "".join(f"{at}:{line}" for at, line in enumerate(lines, first))
