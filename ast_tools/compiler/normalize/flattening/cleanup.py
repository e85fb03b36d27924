"""These passes finish flat code: scalar replacement, dead code elimination, and explicit types.

v = np.empty(2)
v[0] = x            ->      v_0 = x
v[1] = y * y                out[i] = v_0
out[i] = v[0]
"""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects.raising import may_raise
from ast_tools.compiler.edits import prepare
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import BOOL, Type
from ast_tools.compiler.normalize.flattening.values import Storage
from ast_tools.compiler.options import Options

_MAX_REPLACED = 36  # the most elements of an array that become variables


def replace_arrays(
    block: ir.Block, private: Iterable[Storage], names: Names
) -> tuple[ir.Block, dict[Storage, set[str]]]:
    """Turn into variables the small arrays whose indices are all constant, and list those."""
    small = {syntax.key(x.node): x for x in private if 0 < (x.size or 0) <= _MAX_REPLACED}
    for node in (x for x in ir.nodes(block) if isinstance(x, ast.Subscript)):
        if storage := small.get(getattr(node.value, "id", "")):
            places = zip(syntax.indices(node), storage.shape, strict=True)
            if not all(syntax.integer_of(x) in range(syntax.integer_of(n) or 0) for x, n in places):
                del small[syntax.key(storage.node)]
    variables: dict[tuple[object, ...], str] = {}

    def variable_for(node: ast.Subscript) -> str | None:
        if (storage := small.get(getattr(node.value, "id", ""))) is None:
            return None
        key = (storage, *map(syntax.integer_of, syntax.indices(node)))
        if key not in variables:
            variables[key] = names.new("_".join(map(str, (storage.stem, *key[1:]))))
        return variables[key]

    block = replace_elements(block, variable_for) if small else block
    return block, {x: {v for key, v in variables.items() if key[0] is x} for x in small.values()}


def replace_elements(
    block: ir.Block, variable_for: Callable[[ast.Subscript], str | None]
) -> ir.Block:
    """Put variables in place of array elements. An assignment converts, as the store did."""

    def change(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Subscript) and (name := variable_for(node)):
            return syntax.copy_with(syntax.name(name, type_of(node)), ctx=node.ctx)
        if not isinstance(node, ast.Assign | ast.AugAssign):
            return None
        target, value = node.targets[0] if isinstance(node, ast.Assign) else node.target, node.value
        if not isinstance(target, ast.Subscript) or not variable_for(target):
            return None
        if isinstance(node, ast.AugAssign):
            value = ast.BinOp(syntax.as_load(target), node.op, value)
            value = syntax.copy_with(value, type=type_of(node))
        if (element := type_of(target)) in (None, type_of(value)):
            return None
        return syntax.rewrite(ir.assign(target, syntax.convert(value, element)).node, change)

    return ir.rewrite(block, change)


def coalesce_copies(block: ir.Block, shared: Collection[str]) -> ir.Block:
    """Give one name to both sides of `a = b`, where that changes no value and no divergence."""
    while True:
        after, types = flow.liveness(block, shared).after, stored_types(block)
        stores: dict[str, list[ir.Statement]] = defaultdict(list)
        reads: Counter[str] = Counter()
        for statement in ir.walk(block):
            for leaf in statement.leaves:
                reads.update(read.id for read in syntax.reads(leaf))
                for name in syntax.assigned_names(leaf):
                    stores[name].append(statement)
        renamed: dict[str, ast.expr] = {}
        busy = {*shared, *(x.variable for x in ir.loops(block) if isinstance(x, ir.Loop))}
        for statement in ir.walk(block):
            if not (copy := _match_copy(statement)):
                continue
            new, old = copy
            if busy & {new, old} or not stores[old] or len(types[new] | types[old]) > 1:
                continue
            others = [s for s in stores[new] if s is not statement]
            if any(new in after[s] for s in stores[old]) or any(old in after[s] for s in others):
                continue
            if reads[old] == 1 or not others:
                gone, kept = (old, new) if reads[old] == 1 else (new, old)
                renamed[gone] = syntax.name(kept)
                busy |= {new, old}
        if not renamed:
            return block
        block = ir.substitute(block, renamed)
        block = _remove(block, lambda s: len({*(_match_copy(s) or ())}) == 1)


def _match_copy(statement: ir.Statement) -> tuple[str, str] | None:
    """Return the two names of `a = b`."""
    node = statement.leaves[0]
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
        return (node.targets[0].id, node.value.id) if isinstance(node.value, ast.Name) else None
    return None


def _remove(block: ir.Block, is_dead: Callable[[ir.Statement], bool]) -> ir.Block:
    """Remove statements, last first. Their comments pass to the next, and empty arms go too."""
    kept: list[ir.Statement] = []
    for old in reversed(block):
        new = ir.map_blocks(old, lambda inner: _remove(inner, is_dead))
        if is_dead(old):
            if kept and old.comments:
                kept[-1] = replace(kept[-1], comments=old.comments + kept[-1].comments)
        elif isinstance(new, ir.If) and not new.body and new.orelse:
            kept.append(replace(new, test=syntax.negate(new.test), body=new.orelse, orelse=()))
        else:
            kept.append(new)
    return tuple(reversed(kept))


def remove_dead_code(block: ir.Block, live_out: Collection[str], options: Options) -> ir.Block:
    """Remove assignments that nothing reads, and the branches and loops that this leaves empty."""
    while True:
        after = flow.liveness(block, live_out).after
        dead = {s for s in ir.walk(block) if _is_dead(s, after[s], options)}
        if not dead:
            return block
        block = _remove(block, dead.__contains__)


def _is_dead(statement: ir.Statement, live: Collection[str], options: Options) -> bool:
    if any(statement.blocks) or not flow.assigned([statement]).isdisjoint(live):
        return False
    node = statement.leaves[0]
    if isinstance(node, ast.Assign | ast.AugAssign):
        is_quiet = bool(flow.assigned([statement]))
    else:
        is_quiet = isinstance(statement, ir.If) or bool(getattr(statement, "stride", None))
    return is_quiet and not any(may_raise(leaf, options) for leaf in statement.leaves)


def initialize(names: Iterable[str], block: ir.Block) -> ir.Block:
    """Return assignments of the zero that Numba gives a variable which is read unassigned."""
    types = stored_types(block)
    return tuple(ir.assign(name, zero_for(types[name])) for name in sorted(names))


def zero_for(types: Collection[Type]) -> ast.expr:
    """Return a variable's zero. With several types it is a bool, which gives way to any other."""
    return syntax.typed_literal(0, next(iter(types)) if len(types) == 1 else BOOL)


def stored_types(block: ir.Block) -> dict[str, set[Type]]:
    """Return every type that each variable has in the block."""
    found = defaultdict(set)
    for node in ir.nodes(block):
        named = node.target if isinstance(node, ast.AugAssign) else node
        if isinstance(named, ast.Name) and syntax.is_local(named) and (type_ := type_of(node)):
            found[named.id].add(type_)
    return found


def make_types_explicit(function: ir.Function, block: ir.Block, shared: set[str]) -> ir.Block:
    """Keep the conversions that Numba made where paths joined, since the joins have changed.

    A variable that is always read as one type is converted where it is assigned. Any other, and
    one that is `shared` with the code around the block, is converted where it is read.
    """
    mixed = {name for name, types in stored_types(block).items() if len(types) > 1}
    read = defaultdict(set)
    for statement in ir.walk(block) if mixed else ():
        for node in (x for leaf in statement.leaves for x in syntax.reads(leaf)):
            read[node.id].add(type_of(node))
        if isinstance(statement, ir.Loop):
            read[statement.variable].add(None)
    wanted = {x: t for x in mixed - shared if len(read[x]) == 1 and (t := next(iter(read[x])))}

    def convert(node: ast.AST) -> ast.AST:
        if wanted.keys().isdisjoint(syntax.assigned_names(node)):
            return node
        if isinstance(node, ast.AugAssign) and wanted[syntax.key(node.target)] != type_of(node):
            value = ast.BinOp(syntax.as_load(node.target), node.op, node.value)
            node = ir.assign(node.target, syntax.copy_with(value, type=type_of(node))).node
        if not isinstance(node, ast.Assign):
            return node
        pairs = syntax.pair_targets(node.targets[0], node.value)
        types = [wanted.get(syntax.key(target)) or type_of(value) for target, value in pairs]
        targets = (syntax.copy_with(x, type=t) for (x, _), t in zip(pairs, types, strict=True))
        values = (syntax.convert(x, t) if t else x for (_, x), t in zip(pairs, types, strict=True))
        return ir.assign(syntax.group(*targets), syntax.group(*values)).node

    block = ir.map_leaves(block, convert) if wanted else block
    types = {name: frozenset(found) for name, found in stored_types(block).items()}
    rest = (mixed - wanted.keys()) & flow.assigned(block)
    return prepare.insert_casts(replace(function, types=types), block, rest)
