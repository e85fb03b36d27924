"""Type probing learns the type of every expression from Numba, which reports only variables.

Each expression of a copy of the function is assigned to a probe variable, and the copy is typed:

y = a[i] + 1     ->     y = (probe__1 := (probe__2 := (probe__3 := a)[(probe__4 := i)]) + 1)

Numba's time grows with the probes. So a variable that is likely to have one type gets none, unless
it turns out to have several.
"""

from __future__ import annotations

import ast
import inspect
import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ast_tools import markers
from ast_tools.compiler import ir
from ast_tools.compiler.frontend.oracle import Inferred
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import FUNCTION, NEVER, Type
from ast_tools.compiler.ir.typing import infer_type
from ast_tools.compiler.normalize.arrays import fusion
from ast_tools.compiler.normalize.expand import erase_fork

Infer = Callable[[ast.FunctionDef], Inferred]
_PREFIX = "probe__"
_OPAQUE = (*syntax.COMPREHENSIONS, ast.Lambda, ast.JoinedStr, ast.Yield, ast.YieldFrom)
_UNPROBED = (ast.Slice, ast.Starred, ast.List, ast.Dict, ast.Set)


def annotate_types(
    function: ir.Function, infer: Infer, type_of: Callable[[object], Type]
) -> ir.Function:
    """Annotate each expression with its type, and remove the branches that Numba prunes.

    An assigned name gets the type of what is stored. The target of `+=` gets the type that is read,
    and its statement gets the result's type. Array operands are marked where Numba fuses them.
    """
    unprobed = _likely_monomorphic(function)
    while True:
        body = ir.map_leaves(function.body, _clone_unannotated)
        prober = _Prober(type_of, unprobed)
        try:
            found = infer(syntax.copy_with(function.node, body=prober.block(body) or [ast.Pass()]))
        except Exception:
            # Type the plain function, so that the error is reported without probes in its text.
            infer(syntax.copy_with(function.node, body=_TreeBuilder().block(body)))
            raise
        dead = {statement for statement, name in prober.marks.items() if name not in found}
        names = [node for node, statement in prober.skipped.items() if statement not in dead]
        if not (unsettled := {node.id for node in names if len(found.get(node.id, ())) != 1}):
            break
        unprobed -= unsettled
    for variable in names:
        syntax.annotate(variable, type=found[variable.id][0], fused=False)
    for name, node in prober.nodes.items():
        syntax.annotate(node, fused=name in found.fused)
        if options := found.get(name):
            # Only the test of a `while`, which Python compiles twice, has several types.
            syntax.annotate(node, type=min(reversed(options), key=lambda option: option.is_integer))
        elif not syntax.type_of(node):
            syntax.annotate(node, type=NEVER)
    for node in reversed(list(ir.nodes(body))):
        if isinstance(node, ast.Tuple | ast.UnaryOp | ast.BoolOp) and not syntax.type_of(node):
            syntax.annotate(node, type=infer_type(node))
    types = {name: frozenset(found[name]) for name in found if not name.startswith(_PREFIX)}
    return replace(function, body=fusion.pin_boundaries(_prune(body, dead)), types=types)


def _likely_monomorphic(function: ir.Function) -> set[str]:
    """Return the variables that are bound once, where all loops over ranges count as one."""
    if any(isinstance(node, syntax.FUNCTIONS) for node in ir.nodes(function.body)):
        return set()  # Numba renames and deletes variables when it inlines a closure.
    statements = list(ir.walk(function.body))
    bindings = Counter(function.parameters)
    bindings.update({s.variable for s in statements if isinstance(s, ir.Loop)})
    for leaf in (leaf for s in statements if not isinstance(s, ir.Loop) for leaf in s.leaves):
        bindings.update(syntax.assigned_names(leaf))
    return {name for name, count in bindings.items() if count == 1}


def _is_conditional(node: ast.AST) -> bool:
    """Whether the node may skip an operand, which Numba could then prune."""
    if isinstance(node, ast.Compare):
        return len(node.ops) > 1
    return isinstance(node, (ast.IfExp, ast.BoolOp, *syntax.COMPREHENSIONS))


def _always_continues(statement: ir.Statement) -> bool:
    """Whether Numba reaches the next statement if it reaches this one."""
    node = statement.node if isinstance(statement, ir.Simple) else None
    if not isinstance(node, ast.Assign | ast.AugAssign):
        return False
    return not any(isinstance(part, ast.Call) for part in syntax.walk(node))  # It may be inlined.


def _strip_reversed(node: ast.expr) -> ast.expr:
    """Drop `reversed`, which Numba lacks, from the copy that is typed. Items keep their types."""
    if not isinstance(node, ast.Call) or not syntax.is_call_to(node, reversed, enumerate, zip):
        return node
    if syntax.is_call_to(node, reversed):
        return _strip_reversed(node.args[0])
    parts = [_strip_reversed(argument) for argument in node.args]
    return node if parts == node.args else syntax.copy_with(node, args=parts)


def _is_unprobed(node: ast.AST) -> bool:
    """Whether the node gets no probe. One on a tuple would stop Numba from typing a `[]` in it."""
    if isinstance(node, ast.Tuple):
        return any(_is_unprobed(item) for item in node.elts if not isinstance(item, ast.Starred))
    return isinstance(node, _UNPROBED)


def _clone_unannotated(node: Any) -> Any:
    if isinstance(node, ast.AnnAssign):  # Numba ignores the annotation.
        if node.value is None:
            return ast.Pass()
        node = syntax.copy_with(ast.Assign([node.target], node.value), lineno=0)
    return syntax.clone(node)


def _prune(block: ir.Block, dead: set[ir.Statement]) -> ir.Block:
    kept: list[ir.Statement] = []
    for statement in block:
        if statement in dead:
            continue
        decided = isinstance(statement, ir.If) and _is_decided(statement, block, dead)
        pruned = ir.map_blocks(statement, lambda inner: _prune(inner, dead))
        kept += [item for inner in pruned.blocks for item in inner] if decided else [pruned]
    return tuple(kept)


def _is_decided(branch: ir.If, block: ir.Block, dead: set[ir.Statement]) -> bool:
    """Whether Numba pruned one arm of a branch whose test has no other effect."""
    inert = (ast.Name, ast.Constant, ast.Compare, ast.UnaryOp, ast.BoolOp, ast.Attribute)
    parts = [node for node in ast.walk(branch.test) if isinstance(node, ast.expr)]
    after = block[block.index(branch) + 1 :]
    if not all(isinstance(node, inert) for node in parts):
        return False
    otherwise = branch.orelse or after
    return branch.body[0] in dead or bool(otherwise) and otherwise[0] in dead


def _locate(root: ast.stmt, line: int) -> ast.stmt:
    """Put the nodes that have no position on this line."""
    pending: list[ast.AST] = [root]
    for node in pending:
        if node._attributes and not getattr(node, "lineno", 0):
            vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
        pending += syntax.children(node)
    return root


class _TreeBuilder:
    """Converts IR statements back to `ast` statements, with the markers erased."""

    def block(self, block: ir.Block) -> list[ast.stmt]:
        return [_locate(node, s.line or 1) for s in block for node in self.statement(s)]

    def statement(self, statement: ir.Statement) -> list[ast.stmt]:
        if isinstance(statement, ir.Simple):
            return self.simple(statement.node)
        if isinstance(statement, ir.Section):
            return self.block(statement.body)
        assert isinstance(statement, ir.If | ir.While | ir.Loop | ir.ForEach)
        body, orelse = self.block(statement.body) or [ast.Pass()], self.block(statement.orelse)
        if isinstance(statement, ir.If | ir.While):
            kind = ast.If if isinstance(statement, ir.If) else ast.While
            return [kind(self.test(statement.test), body, orelse)]
        if isinstance(statement, ir.Loop):
            bounds = map(self.value, statement.range_arguments)
            iterable: ast.expr = syntax.call(syntax.expression("range"), *bounds)
        else:
            iterable = self.value(_strip_reversed(statement.iterable))
        return [ast.For(statement.target, iterable, self.stores(statement.target) + body, orelse)]

    def simple(self, node: ast.stmt) -> list[ast.stmt]:
        return [syntax.rewrite(node, erase_fork)]

    def stores(self, target: ast.expr) -> list[ast.stmt]:
        return []

    def test(self, node: ast.expr) -> ast.expr:
        return self.value(node)

    def value(self, node: Any) -> Any:
        return syntax.rewrite(node, erase_fork)


class _Prober(_TreeBuilder):
    """Builds the tree with probes for expressions, and for statements, to find dead code."""

    def __init__(self, type_of: Callable[[object], Type], unprobed: set[str]) -> None:
        self.type_of, self.unprobed = type_of, unprobed
        self.nodes: dict[str, ast.AST] = {}
        self.marks: dict[ir.Statement, str] = {}  # the probe that is typed if the statement is live
        self.skipped: dict[ast.Name, ir.Statement] = {}  # the names that got no probe
        self.shadows: list[ast.stmt] = []  # loops from `shadow`, to precede the current statement
        self.renamed: dict[str, str] = {}  # the variables of the enclosing comprehensions
        self.has_walrus = False  # If so, a shadow loop could read the `:=` target too early.
        self.plain: ir.Statement | None = None  # the current statement, if it skips no operand
        self.mark = ""  # the mark that the next statement may share with the previous one
        self.serial = itertools.count()

    def probe(self, node: ast.AST | None) -> ast.Name:
        name = f"{_PREFIX}{next(self.serial)}"
        if node:
            self.nodes[name] = node
        return ast.Name(name, ast.Store())

    def skip(self, node: ast.AST) -> bool:
        """Leave the node without a probe, and return True, if its variable's type will do."""
        if self.plain and isinstance(node, ast.Name) and node.id in self.unprobed:
            self.skipped[node] = self.plain
        return node in self.skipped

    def record(self, node: ast.AST, variable: str) -> ast.stmt:
        return ast.Assign([self.probe(node)], ast.Name(variable, ast.Load()))

    def stores(self, target: ast.expr) -> list[ast.stmt]:
        return [
            self.record(node, node.id)
            for node in syntax.walk(target)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            if not self.skip(node)
        ]

    def block(self, block: ir.Block) -> list[ast.stmt]:
        self.mark = ""
        return super().block(block)

    def statement(self, statement: ir.Statement) -> list[ast.stmt]:
        mark = None if self.mark else self.probe(None)
        self.marks[statement] = mark.id if mark else self.mark
        waiting, self.shadows = (self.shadows, self.has_walrus, self.plain), []
        parts = [part for leaf in statement.leaves for part in syntax.walk(leaf)]
        self.has_walrus = ast.NamedExpr in map(type, parts)
        self.plain = None if any(map(_is_conditional, parts)) else statement
        nodes = super().statement(statement)
        shadows, (self.shadows, self.has_walrus, self.plain) = self.shadows, waiting
        self.mark = self.marks[statement] if _always_continues(statement) else ""
        return [*([ast.Assign([mark], ast.Constant(0))] if mark else []), *shadows, *nodes]

    def shadow(self, node: ast.ListComp) -> ast.stmt:
        """Return a "shadow": a probed loop that mirrors a comprehension, which holds no probes."""
        waiting, outer, self.shadows = self.shadows, self.renamed, []
        headers = []
        for part in node.generators:
            iterable = self.value(part.iter)
            before, self.shadows = self.shadows, []
            fresh = {
                name: f"{_PREFIX}{name}_{next(self.serial)}"
                for name in syntax.assigned_names(part.target)
            }
            self.renamed = {**self.renamed, **fresh}
            tests = [ast.If(self.test(test), [ast.Pass()], []) for test in part.ifs]
            target = syntax.substitute(part.target, {k: syntax.name(v) for k, v in fresh.items()})
            headers.append((before, ast.For(target, iterable, [*tests], [])))
        result = ast.Expr(self.value(node.elt))
        body: list[ast.stmt] = [*self.shadows, result]
        for before, loop in reversed(headers):
            loop.body += body
            body = [*before, loop]
        self.shadows, self.renamed = [*waiting, *body[:-1]], outer
        return body[-1]

    def simple(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, ast.Assert):
            return [syntax.copy_with(node, test=self.test(node.test))]
        if isinstance(node, ast.AugAssign):
            updated = syntax.copy_with(node, value=self.value(node.value))
            if not isinstance(node.target, ast.Name):
                read, probe = self.parts(syntax.as_load(node.target)), self.probe(node.target)
                result = f"{probe.id}_updated"
                return [
                    ast.Assign([probe], read),
                    ast.Assign([ast.Name(result, ast.Store())], ast.Name(probe.id, ast.Load())),
                    syntax.copy_with(updated, target=ast.Name(result, ast.Store())),
                    self.record(node, result),
                    ast.Assign([node.target], ast.Name(result, ast.Load())),
                ]
            before, after = (self.record(part, node.target.id) for part in (node.target, node))
            return [before, updated, after]
        if isinstance(node, ast.Assign):
            return [self.parts(node), *(r for target in node.targets for r in self.stores(target))]
        if isinstance(node, ast.Expr | ast.Return):
            return [self.parts(node)]
        return super().simple(node)

    def test(self, node: Any) -> Any:
        """Probe a test, where only truth counts: the operands of `and` need not share a type."""
        if isinstance(node, ast.BoolOp) or isinstance(getattr(node, "op", None), ast.Not):
            return syntax.map_children(node, self.test)
        return self.value(node)

    def parts(self, node: Any) -> Any:
        if isinstance(node, ast.Call):
            callee = node.func
            rest = syntax.map_children(node, lambda c: c if c is callee else self.value(c))
            if syntax.bound_to(callee) is markers.fork:
                return syntax.tuple_of(*rest.args)
            if isinstance(callee, ast.Attribute) and not syntax.is_bound(callee):
                return syntax.copy_with(rest, func=self.parts(callee))
            return rest
        if isinstance(node, ast.IfExp):
            body, orelse = self.value(node.body), self.value(node.orelse)
            return syntax.copy_with(node, test=self.test(node.test), body=body, orelse=orelse)
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple):
            return syntax.copy_with(
                node, value=self.value(node.value), slice=self.parts(node.slice)
            )
        return syntax.map_children(node, self.value)

    def value(self, node: Any) -> Any:
        if not isinstance(node, ast.expr):
            return self.parts(node)
        if isinstance(node, _OPAQUE):
            if isinstance(node, ast.ListComp) and not self.has_walrus:
                loop = self.shadow(node)
                self.shadows.append(loop)
            return syntax.substitute(node, {k: syntax.name(v) for k, v in self.renamed.items()})
        if isinstance(node, ast.Name) and node.id in self.renamed:
            return ast.NamedExpr(self.probe(node), syntax.name(self.renamed[node.id]))
        if isinstance(node, ast.Constant) or syntax.is_bound(node):
            constant = node.value if isinstance(node, ast.Constant) else syntax.bound_to(node)
            if not callable(constant):
                syntax.annotate(node, type=self.type_of(constant))
            elif inspect.isfunction(ir.python_function(constant)):
                return ast.NamedExpr(self.probe(node), node)  # a helper passed as an argument
            else:
                known = self.type_of(constant)  # A helper may be given `np.float32` or `np.sin`.
                syntax.annotate(node, type=known if known.native else FUNCTION)
            return node
        if _is_unprobed(node) or isinstance(getattr(node, "ctx", None), ast.Store):
            return self.parts(node)
        return node if self.skip(node) else ast.NamedExpr(self.probe(node), self.parts(node))
