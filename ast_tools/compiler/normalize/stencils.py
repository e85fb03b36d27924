"""Stencil expansion: a `numba.stencil` call becomes an allocation, a loop nest and a border fill.

@numba.stencil                          slope = np.empty(x.shape, np.float64)
def central(a):                         for i in range(1, len(x) - 1):
    return a[1] - a[-1]         ->          slope[i] = x[i + 1] - x[i - 1]
                                        fill_border(slope, ((1, 1),), 0)
slope = central(x)

The loops do what the call does under serial `numba.njit`. The call stays wherever that is in doubt,
and wherever Numba would refuse to compile it, so that the error is Numba's own. In this module,
"kernel" has Numba's meaning: the function that `stencil` decorates.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects.raising import may_raise, may_raise_itself
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.edits import copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.constants import literal_integer
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import INT64, Type
from ast_tools.compiler.normalize import hoisting, inlining
from ast_tools.compiler.normalize.arrays.site import INDEX_LETTERS
from ast_tools.compiler.normalize.error_models import pin_callee
from ast_tools.compiler.normalize.hoisting import CallSite

Margins = list[tuple[ast.expr, ast.expr]]  # on each axis, the border's width at its start and end

# The text of Numba's error, which a program may compare.
_TOO_SMALL = (
    "Secondary stencil array has some dimension smaller the same dimension in the first "
    "stencil input."
)
# Under `fastmath`, the compiler may answer these as if no value were a NaN or infinite.
_TESTS_OF_FLOATS = (
    min, max, math.isnan, math.isinf, math.isfinite, np.isnan, np.isinf, np.isfinite, np.minimum,
    np.maximum, np.fmin, np.fmax,
)  # fmt: skip


class _StaysACall(Exception):
    """The loops cannot be shown to do what the call does."""


def _require(condition: object) -> None:
    if not condition:
        raise _StaysACall


@dataclass(frozen=True)
class _Stencil:
    call: ir.Call  # of the kernel, with the positional arguments of the stencil's call
    kernel: ir.Function
    options: Mapping[str, Any]  # those of the decorator
    neighborhood: ast.expr | None = None  # that of a local stencil, which may read variables
    variables: tuple[str, ...] = ()  # the local variables that hold the stencil and its kernel


def expand_stencils(function: ir.Function, retype: ir.Retype) -> ir.Function:
    # Numba compiles a stencil without bounds checks, whatever its caller asks for.
    if function.options.boundscheck:
        return function
    return hoisting.expand_calls(function, partial(_expand, retype))


def _expand(retype: ir.Retype, function: ir.Function, site: CallSite) -> ir.Function | None:
    find = _global_stencil if syntax.is_bound(site.call.func) else _local_stencil
    try:
        stencil = find(function, site.call)
        expansion = _Expansion(function, site, stencil)
        result = function.replace_statements([site.statement], expansion.statements())
        result = retype(hoisting.remove_unused(result, stencil.variables))
        expansion.check_types(result)
    except _StaysACall:
        return None
    text = f"the stencil `{stencil.call.name}` runs as loops (line {site.statement.line})"
    return result.record(decisions.Scalarized(function.place, text))


def _global_stencil(function: ir.Function, node: ast.Call) -> _Stencil:
    helpers = function.helpers
    if not helpers or not (found := helpers.unwrap_stencil(syntax.bound_to(node.func))):
        raise _StaysACall
    target, frozen, options = found
    call = ir.bind_call(function, node, target, dict(enumerate(node.args)))
    if call is None or (kernel := helpers.read_untyped(target, frozen)) is None:
        raise _StaysACall
    return _Stencil(call, kernel, options)


def _local_stencil(function: ir.Function, node: ast.Call) -> _Stencil:
    """Find a stencil that the function itself creates. There Numba takes only `neighborhood`."""
    _require(isinstance(node.func, ast.Name | ast.Call))
    definitions = ir.sole_definitions(function)
    creation, holders = definitions.get(syntax.key(node.func), node.func), [node.func]
    if isinstance(creation, ast.FunctionDef) and len(creation.decorator_list) == 1:
        (decorator,) = creation.decorator_list
        target: ast.AST = syntax.copy_with(creation, decorator_list=[])
        keywords: list[ast.keyword] = []
    elif isinstance(creation, ast.Call) and len(creation.args) == 1:
        decorator, keywords = creation.func, creation.keywords
        target = definitions.get(syntax.key(creation.args[0]), creation.args[0])
        holders.append(creation.args[0])
    else:
        raise _StaysACall
    _require(ir.calls_numba(ast.Call(decorator, [], []), "stencil"))
    _require([keyword.arg for keyword in keywords] in ([], ["neighborhood"]))
    call = ir.bind_call(function, node, target, dict(enumerate(node.args)))
    # Numba gives the kernel None for each variable of the enclosing function.
    if call is None or syntax.names_read(target) or call.untyped_callee is None:
        raise _StaysACall
    neighborhood = keywords[0].value if keywords else None
    if neighborhood and creation is not node.func:
        _require(not syntax.names_read(neighborhood) & flow.assigned(function.body))
    variables = tuple(holder.id for holder in holders if isinstance(holder, ast.Name))
    return _Stencil(call, call.untyped_callee, {}, neighborhood, variables)


class _Expansion:
    """Builds the statements for one call. Each method raises `_StaysACall` if it cannot."""

    def __init__(self, function: ir.Function, site: CallSite, stencil: _Stencil) -> None:
        self.function, self.site, self.stencil = function, site, stencil
        self.parameters, self.names = stencil.call.parameters, Names.anywhere(function)
        call = site.call
        _require(site.is_first or site.follows_only_reads)
        _require(self.parameters and not stencil.call.defaults)
        _require([keyword.arg for keyword in call.keywords] in ([], ["out"]))
        _require(inlining.can_inline(stencil.call, stencil.kernel))
        self.inliner = inlining.Inliner(stencil.call, stencil.kernel, self.names)
        self.arguments = self.inliner.arguments
        self.out = call.keywords[0].value if call.keywords else None
        self.type = _array_type(call)
        self.ndim = self.type.ndim
        self.reads = self._relative_reads()
        self.relative = list(dict.fromkeys(syntax.key(read.value) for read in self.reads))
        for array in (call.args[0], *(self.arguments[name] for name in self.relative)):
            _require(_array_type(array, of_numbers=False).ndim == self.ndim)
        self.indices: list[str] = []

    def statements(self) -> ir.Block:
        margins = self._margins()
        entry, values = self.inliner.bind_variables()
        first = values[self.parameters[0]]
        self.indices = [self._new_index() for _ in range(self.ndim)]
        result, value = self._result(entry)
        after: list[ir.Statement] = []
        before = self._size_checks(first, [values[name] for name in self.relative])
        if self.out is None:
            dtype = syntax.number_class(self.type.element)
            empty = expression("np.empty(a.shape, dtype)", a=first, dtype=dtype)
            before.append(ir.assign(result, empty))
            # The border comes last, so that the threads of the nest are the first to touch a page.
            after = self._border(result, margins)
        elif "cval" in self.stencil.options:
            before.append(ir.from_template("out[:] = cval", out=result, cval=self._cval()))
        body = self._body(values, result)
        for axis in reversed(range(self.ndim)):
            start, end = margins[axis]
            stop = syntax.subtract(_length(first, axis), end)
            loop = ir.range_loop(self.indices[axis], start, stop, body)
            body = (replace(loop, span=syntax.span_of(self.site.call)),)
        new = ir.label_loops(ir.clone((*entry, *before, *body, *after)))
        comment = f"# line {self.site.statement.line}: the stencil `{self.stencil.call.name}`"
        return self.site.replace_call(hoisting.add_comment(comment, new), value)

    def _new_index(self) -> str:
        return self.names.new(next((x for x in INDEX_LETTERS if x not in self.names.taken), "i"))

    # What the kernel reads

    def _relative_reads(self) -> list[ast.Subscript]:
        """Return the subscripts of parameters to whose indices Numba adds those of the loops."""
        block, parameters = self.inliner.body, self.parameters
        standard = self.stencil.options.get("standard_indexing", ())
        _require(isinstance(standard, tuple | list | set) and {*standard} <= {*parameters[1:]})
        _require("out" not in {*parameters, *flow.assigned(block)})
        _require(flow.upward_exposed(block) <= {*parameters})
        _require(not flow.assigned(block) & {*parameters})
        reads = []
        for node in ir.nodes(block):
            _require(syntax.bound_to(node) is not slice)
            for child in syntax.children(node):
                name = syntax.key(child) if syntax.is_local(child) else ""
                if name not in parameters:
                    continue
                if isinstance(node, ast.Subscript) and child is node.value:
                    _require(isinstance(node.ctx, ast.Load))
                    reads += [] if name in standard else [node]
                elif (type_ := type_of(self.arguments[name])) is None or not type_.is_number:
                    # If the array got a second name, Numba might or might not index it relatively.
                    is_operand = type(node) in (ast.Attribute, ast.Call, ast.BinOp, ast.Compare)
                    _require(is_operand and (type_ is None or type_.kind != "slice"))
        for read in reads:
            _require(isinstance(read.slice, ast.Tuple) == (self.ndim > 1))
            _require(len(syntax.indices(read)) == self.ndim)
        return reads

    def _margins(self) -> Margins:
        if self.stencil.neighborhood is not None:
            # Without `out`, Numba cannot compile the fill of a border of variable width.
            _require(self.out)
            return [
                (expression("max(n, 0)", n=_negate(low)), expression("max(high, 0)", high=high))
                for low, high in self._variable_reach(self.stencil.neighborhood)
            ]
        stated = self.stencil.options.get("neighborhood")
        reach = self._reach() if stated is None else stated
        _require(len(reach) == self.ndim)
        _require(all(len(ends) == 2 and {*map(type, ends)} == {int} for ends in reach))
        return [(syntax.literal(max(-low, 0)), syntax.literal(max(high, 0))) for low, high in reach]

    def _reach(self) -> list[tuple[int, int]]:
        """Return the least and greatest offset on each axis. Numba takes them from the bytecode."""
        _require(self.reads and not _may_have_dead_code(self.inliner.body))
        reach = []
        for parts in zip(*map(syntax.indices, self.reads), strict=True):
            offsets = [x for part in parts if (x := literal_integer(part)) is not None]
            _require(len(offsets) == len(parts))
            reach.append((min(offsets), max(offsets)))
        return reach

    def _variable_reach(self, neighborhood: ast.expr) -> list[list[ast.expr]]:
        reach = [getattr(ends, "elts", []) for ends in getattr(neighborhood, "elts", [])]
        _require([*map(len, reach)] == [2] * self.ndim)
        _require(all(flow.is_invariant(end, ()) for ends in reach for end in ends))
        # The expression that creates the stencil has no types, so look up its variables.
        known = self.function.types or {}
        kinds = {type_.kind for name in syntax.names_read(neighborhood) for type_ in known[name]}
        _require(kinds <= {"int", "array"})
        return reach

    def _size_checks(self, first: ast.expr, relative: Sequence[ast.expr]) -> list[ir.Statement]:
        """Numba compares shapes only where the kernel indexes several arrays relatively."""
        others = {syntax.key(x): x for x in relative if not syntax.is_same(x, first)}
        if len(relative) < 2 or not others:
            return []
        tests = [
            expression("a < b", a=_length(other, axis), b=_length(first, axis))
            for other in others.values()
            for axis in range(self.ndim)
        ]
        error = ir.from_template("raise ValueError(text)", text=syntax.literal(_TOO_SMALL))
        return [ir.If(syntax.bool_op(ast.Or(), tests), (error,))]

    # What the loops write

    def _result(self, entry: list[ir.Statement]) -> tuple[ast.expr, ast.expr]:
        """Return the array that the loops fill, and the value of the call. This may add to `entry`.

        Numba types the call as an array with the kernel's dtype and the first argument's layout,
        whatever array it really returns.
        """
        name = self.stencil.call.name
        if self.out is not None:
            given = _array_type(self.out)
            _require(given.ndim == self.ndim and "readonly" not in given.name)
            _require(given.element == self.type.element)
            _require(given.layout == self.type.layout or self.site.is_discarded)
            result = self.out
            if not syntax.is_local(result):
                result = syntax.name(self.names.new(f"{name}_out"), given)
                entry.append(ir.assign(result, self.out))
            return result, syntax.clone(result)
        _require(self.type.layout != "F")
        target = self.site.reusable_target(self.function) if self.type.layout == "C" else ""
        result = syntax.name(target or self.names.new(f"{name}_result"))
        if self.type.layout == "C":
            return result, syntax.clone(result)
        return result, expression("array[::1]", array=syntax.clone(result))  # typed with layout "A"

    def _cval(self) -> ast.expr:
        """Return the border's value. Numba formats it as text, so `np.float32(0.1)` becomes 0.1."""
        value, kind = self.stencil.options.get("cval", 0), self.type.element.kind
        _require(isinstance(value, int | float | complex | np.number | np.bool_))
        _require(not isinstance(value, np.timedelta64 | np.float16 | np.longdouble))
        _require(not isinstance(value, int) or -(2**63) < value < 2**64)
        _require(kind == "complex" or not np.iscomplexobj(value))
        if np.isfinite(value):
            return syntax.literal(ast.literal_eval(str(value)))
        _require(kind in ("float", "complex") and not np.iscomplexobj(value))
        return syntax.literal(float(value))

    def _border(self, result: ast.expr, margins: Margins) -> list[ir.Statement]:
        cval = self._cval()
        if not any(syntax.integer_of(width) for ends in margins for width in ends):
            return []
        widths = syntax.tuple_of(*(syntax.tuple_of(*ends) for ends in margins))
        fill = syntax.call(syntax.runtime("borders.fill_border"), result, widths, cval)
        return [ir.Simple(ast.Expr(fill))]

    def _body(self, values: Mapping[str, ast.expr], result: ast.expr) -> ir.Block:
        """Return the kernel's body for one point, with a store in place of each `return`."""
        block = self.inliner.body
        _require(not any(flow.jumps(s for s in ir.walk(block) if isinstance(s, ir.For | ir.While))))
        _require(flow.always_exits(block))
        indices = [syntax.name(index, INT64) for index in self.indices]

        def relocate(node: ast.AST) -> ast.AST | None:
            """Rename the kernel's variables and add the indices at once, since names may clash."""
            if isinstance(node, ast.Subscript) and node in self.reads:
                offsets = (syntax.rewrite(part, relocate) for part in syntax.indices(node))
                places = map(_shift, offsets, indices)
                return ast.Subscript(
                    syntax.rewrite(node.value, relocate), syntax.group(*places), ast.Load()
                )
            _require(not isinstance(node, syntax.COMPREHENSIONS))
            return syntax.substitute(node, values) if isinstance(node, ast.Name) else None

        def store_result(statement: ir.Statement) -> ir.Block:
            node = statement.leaves[0]
            if not isinstance(node, ast.Return):
                return (statement,)
            if node.value is None:
                raise _StaysACall
            store = ir.assign(syntax.element(result, *indices), node.value)
            store = replace(store, comments=statement.comments, trailing=statement.trailing)
            return store, ir.Simple(ast.Continue())

        body = ir.transform(ir.rewrite(block, relocate), store_result)
        body = copies.eliminate_continue(body) or body
        # A division by zero raises in the kernel, even where the call stands in a `prange` loop.
        return pin_callee(replace(self.function, body=body)).body

    # What only the types can tell

    def check_types(self, typed: ir.Function) -> None:
        """Require that inlining keeps the meaning: Numba compiles kernels with default options."""
        loops = (loop for loop in ir.loops(typed.body) if isinstance(loop, ir.Loop))
        innermost = next(loop for loop in loops if loop.variable == self.indices[-1])
        nodes, options = list(ir.nodes(innermost.body)), typed.options
        raising = replace(options, error_model="python")
        _require(all(may_raise_itself(x, raising) == may_raise_itself(x, options) for x in nodes))
        if options.fastmath:
            _require(not any(map(_tests_floats, nodes)))
        _require(not inlining.may_fix_exponent(self.stencil.call, innermost.body))
        if not self.site.is_first:
            # The loops overtake earlier operands, so they may neither raise nor write to `out`.
            _require(self.out is None and len(self.relative) < 2)
            _require(not any(may_raise_itself(node, raising) for node in nodes))
            _require(all(loop.stride for loop in ir.loops([innermost]) if type(loop) is ir.Loop))
            _require(not any(may_raise(node, options) for node in self.arguments.values()))


def _array_type(node: ast.expr, of_numbers: bool = True) -> Type:
    type_ = type_of(node)
    if type_ is None or type_.kind != "array" or type_.packed or not type_.ndim:
        raise _StaysACall
    _require(type_.element.is_number or not of_numbers)
    return type_


def _length(array: ast.expr, axis: int) -> ast.expr:
    return integers.extent(array, axis).node()


def _negate(node: ast.expr) -> ast.expr:
    is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
    return node.operand if is_negation else ast.UnaryOp(ast.USub(), node)  # type: ignore[attr-defined]


def _shift(offset: ast.expr, index: ast.expr) -> ast.expr:
    """Return the position, or the slice, at this offset from a loop's index."""
    if isinstance(offset, ast.Slice):
        # Numba drops a step, and adds the index to the greatest int64 for a missing stop.
        if offset.lower is None or offset.upper is None or offset.step is not None:
            raise _StaysACall
        return ast.Slice(_shift(offset.lower, index), _shift(offset.upper, index))
    if (number := literal_integer(offset)) is not None:
        return syntax.plus(index, number)
    _require(not isinstance(offset, ast.Constant))
    return ast.BinOp(index, ast.Add(), offset)


def _may_have_dead_code(block: ir.Block) -> bool:
    """Whether CPython could have dropped a subscript, which would not count towards the border."""
    statements = list(ir.walk(block))
    tests = [s.test for s in statements if isinstance(s, ir.If | ir.While)]
    for node in ir.nodes(block):
        if isinstance(node, ast.Assert) and not __debug__:
            return True
        tests += [node.test] if isinstance(node, ast.IfExp | ast.Assert) else []
        tests += node.values if isinstance(node, ast.BoolOp) else []
    names = (any(isinstance(node, ast.Name) for node in syntax.walk(test)) for test in tests)
    blocks = [block, *(inner for statement in statements for inner in statement.blocks)]
    ended = (flow.always_exits(inner[:at]) for inner in blocks for at in range(len(inner)))
    return not all(names) or any(ended)


def _tests_floats(node: ast.AST) -> bool:
    if not isinstance(node, ast.Compare) and not syntax.is_call_to(node, *_TESTS_OF_FLOATS):
        return False
    types = (type_of(part) for operand in integers.operands(node) for part in syntax.walk(operand))
    return any(type_ and type_.kind in ("float", "complex") for type_ in types)
