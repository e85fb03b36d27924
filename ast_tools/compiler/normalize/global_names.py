"""This pass keeps apart the globals of inlined helpers, since analyses compare names by their text.

first(k) + second(k)        ->      TABLE[k] + TABLE2[k]

Here each helper reads a `TABLE` of its own module or closure.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax


class GlobalNames:
    """Gives each global that comes into a function a name that means nothing else there."""

    def __init__(self, function: ir.Function, names: Names) -> None:
        self.names, self.chosen = names, dict[tuple[str, int], str]()
        variables = {*function.parameters, *flow.assigned(function.body)}
        own = sorted(_globals(function.body), key=lambda node: syntax.info(node).generated)
        for node in own:
            if node.id not in variables and node.id not in self.chosen.values():
                self.chosen[_identity(node)] = node.id
        names.taken |= {*variables, *self.chosen.values()}

    def separate(self, block: ir.Block) -> ir.Block:
        renamed: dict[ast.AST, ast.AST] = {}
        for node in _globals(block):
            if _identity(node) not in self.chosen:
                self.chosen[_identity(node)] = self.names.new(node.id)
            if (name := self.chosen[_identity(node)]) != node.id:
                renamed[node] = syntax.copy_with(node, id=name, generated=True, source=None)
        return ir.rewrite(block, lambda node: renamed.get(node)) if renamed else block


def separate_globals(function: ir.Function) -> ir.Function:
    if not any(syntax.info(node).generated for node in _globals(function.body)):
        return function
    body = GlobalNames(function, Names.anywhere(function)).separate(function.body)
    return replace(function, body=body)


def _globals(block: ir.Block) -> Iterator[ast.Name]:
    for node in ir.nodes(block):
        if isinstance(node, ast.Name) and syntax.is_bound(node):
            if not isinstance(syntax.bound_to(node), syntax.Import):
                yield node


def _identity(node: ast.Name) -> tuple[str, int]:
    return node.id, id(syntax.bound_to(node))
