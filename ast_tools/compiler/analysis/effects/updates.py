"""This module recognises reduction statements, such as `total += x[i]` or `if v > best: best = v`.

The running value is the variable or element that such an update accumulates into.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.effects.folds import Fold
from ast_tools.compiler.analysis.effects.raising import is_arithmetic
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import is_same, type_of
from ast_tools.compiler.ir.types import BOOL, Type

_OPERATORS = {
    ast.Add: "+",
    ast.Sub: "+",
    ast.Mult: "*",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
}
_EXTREMA = ("max", "min", "maximum", "minimum")
_PLACES = (ast.Subscript, ast.Attribute)
_FUNCTIONS: list[tuple[object, str]] = [
    (operator.add, "+"), (np.add, "+"), (operator.mul, "*"), (np.multiply, "*"),
    (operator.and_, "&"), (np.bitwise_and, "&"), (np.logical_and, "&"),
    (operator.or_, "|"), (np.bitwise_or, "|"), (np.logical_or, "|"),
    (operator.xor, "^"), (np.bitwise_xor, "^"),
    (max, "max"), (min, "min"), (np.maximum, "maximum"), (np.minimum, "minimum"),
]  # fmt: skip


@dataclass(frozen=True)
class Update:
    """A statement that combines new values into the running value `target`."""

    target: ast.expr
    fold: Fold
    running_nodes: tuple[ast.AST, ...]  # the nodes that read or write the running value
    skipped: tuple[ast.expr, ...] = ()  # operands that are evaluated only for some running values
    branches: bool = False  # the update has an `if`, an `and` or an `or`
    compared: ast.expr | None = None  # the value that a branch compares with the running one

    @property
    def skipped_reads(self) -> tuple[ast.AST, ...]:
        return self.reads_in(self.skipped)

    def operands(self, value: ast.expr, sign: int = 1) -> Iterator[tuple[ast.expr, int]]:
        """Yield the operands that are combined in, each with -1 if subtracted and else 1."""
        if not any(part in self.running_nodes for part in syntax.walk(value)):
            yield value, sign
        elif isinstance(value, ast.BinOp):
            yield from self.operands(value.left, sign)
            yield from self.operands(value.right, -sign if type(value.op) is ast.Sub else sign)
        elif isinstance(value, ast.BoolOp | ast.Call):
            for part in value.values if isinstance(value, ast.BoolOp) else value.args:
                yield from self.operands(part, sign)
        elif value not in self.running_nodes:
            yield value, sign

    def reads_in(self, nodes: Iterable[ast.expr]) -> tuple[ast.AST, ...]:
        """Return the elements and fields in `nodes`, except those that `compared` always reads."""
        found = [part for node in nodes for part in syntax.walk(node) if isinstance(part, _PLACES)]
        seen = {*map(syntax.key, _certain_reads(self.compared))} if found and self.compared else ()
        return tuple(part for part in found if syntax.key(part) not in seen)


def _certain_reads(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(node, _PLACES):
        yield node
    if not isinstance(node, ast.BoolOp | ast.IfExp | ast.Compare):
        for child in syntax.children(node):
            yield from _certain_reads(child)


def operator_of(function: object) -> str | None:
    return next((sign for known, sign in _FUNCTIONS if known is function), None)


@ir.cache_per_statement
def match(statement: ir.Statement) -> Update | None:
    """Match a statement as an update, or return None. An unknown operator is called "own"."""
    if isinstance(statement, ir.If):
        return _match_branch(statement)
    node = statement.node if isinstance(statement, ir.Simple) else None
    target: ast.expr
    if isinstance(node, ast.AugAssign):
        target, result = node.target, type_of(node)
        if not isinstance(target, ast.Name) or result is None or result.kind == "array":
            result = result_kind(type_of(target), type_of(node.value))
        value: ast.expr = syntax.copy_with(ast.BinOp(target, node.op, node.value), type=result)
    elif isinstance(node, ast.Assign) and len(node.targets) == 1:
        target, value = node.targets[0], node.value
    elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
        ufunc = syntax.bound_to(call.func)
        if not (isinstance(ufunc, np.ufunc) and ufunc.nin == 2 and len(call.args) == 3):
            return None
        *operands, target = call.args  # as in `np.maximum(high, row, high)`
        types = [type_of(operand) for operand in operands]
        value = syntax.copy_with(call, args=operands, type=types[0] if _is_uniform(types) else None)
    else:
        return None
    if not isinstance(target, ast.Name | ast.Subscript):
        return None
    own = list(_occurrences(value, target))
    type_ = type_of(own[0]) if own else None
    if (
        type_ is None
        or type_.kind == "list"
        or set(syntax.assigned_names(value)) & syntax.names_read(target)
    ):
        return None
    if not isinstance(node, ast.AugAssign) and not _is_repeatable(target):
        return None
    matcher = _FoldMatcher(own, type_.element)
    fold = matcher.match(value) if type_.element.is_number else None
    stored = type_of(value)
    if isinstance(target, ast.Name) and type_.is_number and stored != type_:
        fold = None
    if fold is None:
        rounds = type_.element.is_integer and bool(stored and stored.element.kind == "float")
        rounds = rounds and isinstance(value, ast.BinOp)
        operand_type = type_.element if type_.kind == "array" else type_
        fold = Fold("own", operand_type, rank=type_.ndim, rounds=rounds)
        if isinstance(value, ast.Call) and len(value.args) == 2 and own[0] in value.args:
            callee = syntax.bound_to(value.func)
            if len(own) == 1 and callee is not syntax.UNBOUND and _is_hashable(callee):
                fold = replace(fold, function=callee, flipped=own[0] is value.args[1])
    branches = any(isinstance(part, ast.IfExp | ast.BoolOp) for part in syntax.walk(value))
    return Update(target, fold, (target, *own), tuple(matcher.skipped), branches)


def _is_hashable(value: object) -> bool:
    """Test by hashing, as a `Fold` will. A `ctypes` function only claims to be hashable."""
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _occurrences(node: ast.AST, target: ast.expr) -> Iterator[ast.AST]:
    if isinstance(node, ast.Name | ast.Subscript) and (
        _is_same_place(node, target) or _is_same_place(node, _without_full_slice(target))
    ):
        yield node
    else:
        for child in syntax.children(node):
            yield from _occurrences(child, target)


def _is_uniform(types: list[Type | None]) -> bool:
    return len({type_ and type_.element for type_ in types}) == 1


def _is_full_slice(part: ast.expr) -> bool:
    if isinstance(part, ast.Slice):
        return not (part.lower or part.upper or part.step)
    return isinstance(part, ast.Constant) and part.value is Ellipsis


def _without_full_slice(node: ast.AST) -> ast.AST:
    whole = isinstance(node, ast.Subscript) and all(map(_is_full_slice, syntax.indices(node)))
    return node.value if whole and isinstance(node, ast.Subscript) else node


def is_trailing_view(node: ast.AST, name: str) -> bool:
    """Return whether this is the named array, or a view such as `name[i]` or `name[i, :]`."""
    node = _without_full_slice(node)
    if isinstance(node, ast.Subscript):
        parts = syntax.indices(node)
        count = sum(bool((type_ := type_of(part)) and type_.is_integer) for part in parts)
        if not all(map(_is_full_slice, parts[count:])):
            return False
        node = node.value
    return isinstance(node, ast.Name) and node.id == name


def _is_same_place(one: ast.AST, other: ast.AST) -> bool:
    if isinstance(one, ast.Subscript) and isinstance(other, ast.Subscript):
        return _is_same_place(one.value, other.value) and is_same(one.slice, other.slice)
    return type(one) is type(other) and is_same(one, other)


def _is_repeatable(target: ast.expr) -> bool:
    """Return whether a target names the same element when it is read and when it is written."""
    calls = [part for part in syntax.walk(target) if isinstance(part, ast.Call)]
    return all(is_arithmetic(syntax.bound_to(call.func)) for call in calls)


def result_kind(target: Type | None, operand: Type | None) -> Type | None:
    """Return a type with the kind (such as "float") of the result of `element += operand`."""
    if target is None or operand is None:
        return None
    order = {"bool": 0, "float": 2, "complex": 3}
    return max(target.element, operand.element, key=lambda type_: order.get(type_.kind, 1))


def _is_lossless(value: Type | None, target: Type) -> bool:
    """Return whether a store in `target` preserves how a value compares with others."""
    if value is None or not value.element.is_number or target.kind == "complex":
        return False
    return bool(np.can_cast(value.element.name, target.name))


def _quotient_in_prange(node: ast.expr) -> list[ast.expr]:
    """Return the operands of a division in a `prange` loop, where `/=` reduces as a product."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return [node.left, node.right] if syntax.info(node.op).error_model == "numpy" else []
    if isinstance(node, ast.Call) and syntax.is_call_to(node, np.divide) and len(node.args) == 2:
        return node.args if syntax.info(node).error_model == "numpy" else []
    return []


class _FoldMatcher:
    def __init__(self, own: list[ast.AST], type_: Type) -> None:
        self.own, self.type = own, type_
        self.skipped: list[ast.expr] = []

    def is_dependent(self, node: ast.AST) -> bool:
        return any(part in self.own for part in syntax.walk(node))

    def match(self, node: ast.expr) -> Fold | None:
        """Return the one operator through which `node` depends on the running value, if any."""
        sign: str | None
        if isinstance(node, ast.IfExp):
            return self.match_choice(node)
        result = type_of(node)
        if isinstance(node, ast.Call) and len(node.args) == 1 and result == self.type:
            rounding = syntax.is_call_to(node, np.dtype(self.type.name).type)
            inner = self.match(node.args[0]) if rounding else None
            return inner if inner and len(inner.operator) == 1 else None
        if operands := _quotient_in_prange(node):
            sign, parts = "*" if self.type.kind == "float" else None, operands
            if self.is_dependent(operands[1]):
                return None
        elif isinstance(node, ast.BinOp):
            sign, parts = _OPERATORS.get(type(node.op)), [node.left, node.right]
            if isinstance(node.op, ast.Sub) and self.is_dependent(node.right):
                return None
        elif isinstance(node, ast.BoolOp) and all(type_of(v) == BOOL for v in node.values):
            sign, parts = "&" if isinstance(node.op, ast.And) else "|", node.values
        elif isinstance(node, ast.Call) and not node.keywords and len(node.args) > 1:
            sign, parts = operator_of(syntax.bound_to(node.func)), node.args
        else:
            return None
        running = [part for part in parts if self.is_dependent(part)]
        if sign is None or result is None or len(running) != 1:
            return None
        if not self.is_associative(sign, result.element):
            return None
        at, fold = parts.index(running[0]), Fold(sign, self.type)
        if isinstance(node, ast.BoolOp):
            self.skipped += parts[at + 1 :]
        if sign in _EXTREMA and self.type.kind == "float" and at:
            is_builtin = sign in ("max", "min")
            fold = replace(fold, later_wins=is_builtin, resets=is_builtin, flipped=not is_builtin)
            if len(parts) > 2 or running[0] not in self.own:
                return None
        return fold if running[0] in self.own or self.match(running[0]) == fold else None

    def is_associative(self, sign: str, result: Type) -> bool:
        if sign in _EXTREMA:
            return _is_lossless(result, self.type)
        if self.type.is_integer:  # wrapping keeps these associative at any width
            return result.is_integer
        if self.type.kind == "bool":
            return sign in "&|^" and result == BOOL
        return sign in "+*" and result.kind == self.type.kind

    def match_choice(self, node: ast.IfExp) -> Fold | None:
        if not self.is_dependent(node.test):
            arms = [arm for arm in (node.body, node.orelse) if arm not in self.own]
            folds = {self.match(arm) for arm in arms}
            fold = folds.pop() if len(folds) == 1 else None
            return None if fold and fold.resets else fold
        keeps = node.orelse in self.own
        running, value = (node.orelse, node.body) if keeps else (node.body, node.orelse)
        if running not in self.own or self.is_dependent(value):
            return None
        if not _is_lossless(type_of(value), self.type):
            return None
        found = match_comparison(node.test, node.body, node.orelse)
        if found is None:
            return None
        floats = self.type.kind == "float"
        return Fold(found[0], self.type, floats and found[1] == keeps, floats and not keeps)


def match_comparison(test: ast.expr, winner: ast.expr, loser: ast.expr) -> tuple[str, bool] | None:
    """If `test` picks `winner` over `loser`, return "max" or "min", and whether a tie passes."""
    if not isinstance(test, ast.Compare) or len(test.ops) != 1:
        return None
    left, sign, right = test.left, test.ops[0], test.comparators[0]
    if not isinstance(sign, ast.Gt | ast.GtE | ast.Lt | ast.LtE):
        return None
    greater = isinstance(sign, ast.Gt | ast.GtE)
    if is_same(left, loser) and is_same(right, winner):
        greater = not greater
    elif not (is_same(left, winner) and is_same(right, loser)):
        return None
    return "max" if greater else "min", isinstance(sign, ast.GtE | ast.LtE)


def is_ordering(test: ast.expr) -> bool:
    return isinstance(test, ast.Compare) and bool(
        match_comparison(test, test.left, test.comparators[0])
    )


def assignments(block: ir.Block) -> list[tuple[ast.expr, ast.expr]] | None:
    """Return the targets and values of a block that does nothing but assign, or None."""
    pairs: list[tuple[ast.expr, ast.expr]] = []
    for statement in block:
        node = statement.node if isinstance(statement, ir.Simple) else None
        if not isinstance(node, ast.Assign) or len(node.targets) > 1:
            return None
        target, value = node.targets[0], node.value
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            pairs += zip(target.elts, value.elts, strict=False)
        else:
            pairs.append((target, value))
    return pairs


def conjuncts(test: ast.expr) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]


def match_argmax(branch: ir.If) -> Update | None:
    """Match `if value > best: best = value`, whatever else the branch assigns."""
    pairs = assignments(branch.body) if not branch.orelse else None
    tests = conjuncts(branch.test)
    for target, value in pairs or ():
        for at, test in enumerate(tests):
            if not (found := match_comparison(test, value, target)) or not _is_repeatable(target):
                continue
            running = next(n for n in syntax.children(test) if is_same(n, target))
            type_ = type_of(running)
            if type_ and type_.is_number and _is_lossless(type_of(value), type_):
                fold = Fold(found[0], type_, later_wins=found[1])
                skipped = (*tests[at + 1 :], value)
                return Update(target, fold, (target, running), skipped, True, value)
    return None


def _match_branch(branch: ir.If) -> Update | None:
    found = match_argmax(branch)
    if found is None or len(assignments(branch.body) or ()) != 1:
        return None
    fold = replace(found.fold, later_wins=found.fold.later_wins and not found.fold.is_exact)
    return replace(found, fold=fold, skipped=found.skipped[:-1])  # The last is the compared value.
