"""`Caller` evaluates calls: it inlines helpers, and knows the functions that make aggregates."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.analysis.effects.raising import is_arithmetic
from ast_tools.compiler.edits import jumps
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.ranges import range_bounds
from ast_tools.compiler.ir.syntax import expression, is_array, type_of
from ast_tools.compiler.ir.types import INT64, Type, is_real
from ast_tools.compiler.normalize import hoisting, inlining
from ast_tools.compiler.normalize.arrays.expressions import is_elementwise, numpy_call
from ast_tools.compiler.normalize.arrays.loops import scalarize
from ast_tools.compiler.normalize.arrays.reductions import match_reduction
from ast_tools.compiler.normalize.flattening import complex_numbers, definitions
from ast_tools.compiler.normalize.flattening.expressions import Evaluator
from ast_tools.compiler.normalize.flattening.values import (
    Parts,
    Value,
    View,
    map_numbers,
    type_of_value,
)
from ast_tools.compiler.normalize.flattening.variables import Frame
from ast_tools.declarations import declared_writes

_ALLOCATORS = ("empty", "zeros", "ones", "full")


class Caller(Evaluator):
    stem = "array"  # the variable that is being assigned, which names a new array
    may_regroup = False  # The helper that is being inlined has `fastmath`.
    is_loose = False  # as in `FlatBody`
    shortens = False  # Some helper has allocated an array or run a loop.
    calls = 0

    @abstractmethod
    def run_block(self, block: ir.Block) -> None: ...

    def evaluate(self, node: ast.expr) -> Value:
        is_array_code = is_elementwise(node) or match_reduction(node, reassociate=False)
        if is_array_code and not self.frame.is_expression:
            return self.evaluate_array_code(node)
        return super().evaluate(node)

    def evaluate_array_code(self, node: ast.expr) -> Value:
        """Evaluate what scalarization has left, as a helper to which each view is a whole array."""
        operands: list[ast.expr] = []

        def abstract(part: Any) -> Any:
            if isinstance(node, ast.Call) and part is node.func:
                return part if syntax.is_bound(part) else syntax.map_children(part, abstract)
            if not isinstance(part, ast.expr) or not syntax.names_read(part):
                return part
            if part is node or is_elementwise(part):
                return syntax.copy_with(syntax.map_children(part, abstract), source=None)
            operands.append(part)
            return syntax.name(f"operand{len(operands)}", type_of(part))

        body = (ir.Simple(ast.Return(abstract(node))),)
        helper = replace(self.frame.function, body=body, types={})
        values = self.evaluate_all(operands)
        arguments = {f"operand{at}": value for at, value in enumerate(values, 1)}
        return self.inline(node, helper, arguments, is_expression=True)

    def evaluate_operator(self, node: ast.BinOp) -> Value:
        if isinstance(node.op, ast.MatMult):
            if (value := self.call_definition(node, np.dot, [node.left, node.right])) is not None:
                return value
        return super().evaluate_operator(node)

    def evaluate_call(self, node: ast.Call) -> Value:
        if ast.Starred in map(type, node.args) or not all(x.arg for x in node.keywords):
            raise self.refuse(node, "This call unpacks its arguments.")
        target = syntax.bound_to(node.func)
        known = None if node.keywords else self.call_definition(node, target, node.args)
        known = known or self.call_allocator(node) or self.call_helper(node)
        if known is not None:
            return known
        is_method = isinstance(node.func, ast.Attribute) and not syntax.is_bound(node.func)
        if not is_method and not syntax.is_bound(node.func):
            raise self.refuse(node, "Which function this calls is not known.")
        operands = [*node.args, *(keyword.value for keyword in node.keywords)]
        if isinstance(node.func, ast.Attribute) and is_method:
            owner, *values = self.evaluate_all([node.func.value, *operands])
            if node.func.attr == "conjugate" and isinstance(owner, Parts):
                return self.call_builtin(node, np.conjugate, [owner]) or owner
            method = syntax.copy_with(node.func, value=self.to_node(node, owner))
            return self.rebuild(syntax.copy_with(node, func=method), operands, values)
        values = self.evaluate_all(operands)
        return self.call_builtin(node, target, values) or self.rebuild(node, operands, values)

    def call_builtin(self, node: ast.Call, target: Any, values: list[Any]) -> Value | None:
        """Evaluate a call that takes or gives an aggregate, or return None."""
        type_, first = type_of(node), next(iter(values), None)
        if type_ and isinstance(target, type) and issubclass(target, tuple):
            fields = objects.namedtuple_fields(type_)
            values = [*map(self.save, values)] if node.keywords else values
            named = dict(zip((x.arg for x in node.keywords), values[len(node.args) :], strict=True))
            items = values[: len(node.args)] + [named[x] for x in fields if x in named]
            return Parts(type_, tuple(items)) if len(items) == len(fields) > 0 else None
        if type_ and type_.kind == "complex" and target in (complex, np.complex128, np.complex64):
            if all(isinstance(x, ast.expr) for x in values) and len(values) == 2:
                first = self.save(Parts(type_, tuple(values)))
            return complex_numbers.convert(first, type_) if first and not node.keywords else None
        if syntax.calls_runtime(node, "overlap"):
            return syntax.literal(self.may_overlap(node, *values))
        if syntax.calls_runtime(node, "self_overlap") and isinstance(first, View):
            array = first.storage.node
            is_strided = getattr(type_of(array), "layout", "") == "A"
            return syntax.copy_with(node, args=[array]) if is_strided else syntax.literal(False)
        if target is len and isinstance(first, View | Parts):
            self.save(first)
            return first.shape[0] if isinstance(first, View) else syntax.literal(len(first.items))
        if not isinstance(first, Parts) or len(values) > 1 or node.keywords:
            return None
        if first.type.kind == "tuple":
            is_extreme = target in (min, max) and len(first.items) > 1 and is_real(type_)
            return syntax.copy_with(node, args=list(first.items)) if is_extreme else None
        real, imaginary = first.numbers
        if target in (abs, np.absolute):
            return complex_numbers.magnitude(first)
        if target is np.conjugate:
            return Parts(first.type, (real, expression("-x", x=imaginary)))
        return self.select(first, int(target is np.imag)) if target in (np.real, np.imag) else None

    # New arrays

    def call_allocator(self, node: ast.Call) -> Value | None:
        (name, arguments), type_ = numpy_call(node), type_of(node)
        if syntax.calls_runtime(node, "local_empty", "local_zeros"):
            name, arguments = syntax.bound_to(node.func).name.removeprefix("local_"), node.args
        if name == "fill" and len(arguments) == 2:
            view, value = self.evaluate_all(arguments)
            return self.fill_with(node, view, value)
        if name == "transpose" and len(arguments) == 1:
            return self.view(arguments[0]).transpose()
        if type_ is None or not is_array(node) or not arguments:
            return None
        if name == "copy":
            return self.copy(node, self.stem, self.view(arguments[0]))
        if name == "array" and isinstance(arguments[0], ast.ListComp):
            return self.tabulate(node, arguments[0], type_)
        if name in ("array", "asarray") and not is_array(arguments[0]):
            return self.build_array(node, arguments[0], type_)
        kind = name.removesuffix("_like")
        if kind not in _ALLOCATORS or any(x.arg != "dtype" for x in node.keywords):
            return None
        stem = self.stem
        given, *rest = self.evaluate_all(arguments[: 2 if kind == "full" else 1])
        if kind != name:
            shape = given.shape
        else:
            shape = given.numbers if isinstance(given, Parts) else (given,)
        view = self.allocate(node, stem, shape, type_.element)
        if kind != "empty":
            zero_or_one = syntax.typed_literal(int(kind == "ones"), type_.element)
            self.fill_with(node, view, rest[0] if rest else zero_or_one)
        return view

    def view(self, node: ast.expr) -> View:
        if not isinstance(value := self.evaluate(node), View):
            raise self.refuse(node, "This is not an array of numbers.")
        return value

    def fill_with(self, node: ast.AST, view: Value, value: Value) -> Value:
        if not isinstance(view, View) or not isinstance(value, ast.expr):
            raise self.refuse(node, "This does not fill an array with one real number.")
        number = self.bind(value)
        self.fill(node, view, lambda _: number)
        return syntax.literal(None)

    def tabulate(self, node: ast.Call, items: ast.ListComp, type_: Type) -> View:
        """Evaluate `np.array([f(k) for k in range(n)])` as a loop."""
        first, *others = items.generators
        bounds = range_bounds(first.iter) if ir.is_range(first.iter) else ()
        counts_up = [*map(syntax.integer_of, bounds[::2])] == [0, 1]
        is_plain = not (others or first.ifs) and isinstance(first.target, ast.Name)
        if not (bounds and counts_up and is_plain and is_real(type_of(items.elt))):
            raise self.refuse(items, "This list is not one number for each `k in range(n)`.")
        stem, stop = self.stem, syntax.convert(self.number(bounds[1]), INT64)
        count = self.freeze(self.compute("max(n, 0)", n=stop), "count")
        view = self.allocate(node, stem, [count], type_.element)
        array, length, index = (self.declare(x) for x in (stem, "count", syntax.key(first.target)))
        self.state.bound |= {array: view, length: count}
        place = syntax.name(index, INT64)
        item = syntax.substitute(items.elt, {syntax.key(first.target): place})
        store = ir.assign(syntax.element(syntax.name(array, type_), place), item)
        self.run_block((ir.range_loop(index, 0, length, [store]),))
        return view

    def build_array(self, node: ast.Call, given: ast.expr, type_: Type) -> View:
        """Evaluate `np.array([x, y])`, where lists and tuples may be nested."""
        stem, shape, nodes = self.stem, list[int](), [given]
        while all(isinstance(x, ast.List | ast.Tuple) for x in nodes):
            rows = [x.elts for x in nodes if isinstance(x, ast.List | ast.Tuple)]
            if len({*map(len, rows)}) != 1 or not rows[0]:
                raise self.refuse(node, "The rows of this array are empty, or differ in length.")
            shape, nodes = [*shape, len(rows[0])], sum(rows, [])
        values = self.evaluate_all(nodes)
        if not shape and isinstance(values[0], Parts):
            shape, values = [len(values[0].items)], list(values[0].items)
        # A list converts its items to a common type first, which `dtype=` may convert again.
        types = {type_of(x) if isinstance(x, ast.expr) else None for x in values}
        converts_twice = len(types) > 1 and (node.args[1:] or node.keywords)
        if len(shape) != type_.ndim or not all(map(is_real, types)) or converts_twice:
            raise self.refuse(node, "The items of this array are not real numbers of one type.")
        view = self.allocate(node, stem, [*map(syntax.literal, shape)], type_.element)
        for index, value in zip(product(*map(range, shape)), values, strict=True):
            self.store(node, view, [*map(syntax.literal, index)], value)
        return view

    # Helpers

    def call_definition(
        self, node: ast.expr, target: object, arguments: list[ast.expr]
    ) -> Value | None:
        definition, regroups = definitions.find_definition(target, arguments)
        call = definition and ir.bind_call(
            self.frame.function, node, definition, dict(enumerate(arguments))
        )
        if not call or not call.callee:
            return None
        if regroups and not (self.function.options.may_reassociate or self.may_regroup):
            raise self.refuse(node, "BLAS adds this up in its own order. `fastmath=True` frees it.")
        values = self.evaluate_all(arguments)
        if definition in definitions.PRODUCTS.values():
            columns = replace(values[0], shape=values[0].shape[-1:])
            self.require_shape(node, columns, values[1].shape[:1])
        return self.inline(node, call.callee, dict(zip(call.parameters, values, strict=True)))

    def call_helper(self, node: ast.Call) -> Value | None:
        function, target = self.frame.function, syntax.bound_to(node.func)
        if syntax.is_local(node.func):  # A function that was passed in is known by its type.
            types = (function.types or {}).get(syntax.key(node.func), frozenset())
            target = objects.dispatcher_of(*types) if len(types) == 1 else None
        if is_arithmetic(target) or declared_writes(target) is not None or _is_library(target):
            return None
        operands: dict[int | str, ast.expr] = dict(enumerate(node.args))
        operands.update({keyword.arg or "": keyword.value for keyword in node.keywords})
        call = ir.bind_call(function, node, target, operands)
        helper = call.callee if call else None
        if call is None or helper is None or not self.can_inline(call, helper):
            on_numbers = all(is_real(type_of(x)) for x in (node, *operands.values()))
            if call and not on_numbers and not all(map(self.is_outside, node.args)):
                has_options = helper and not helper.is_inlinable
                why = "has options of its own" if has_options else "cannot be inlined"
                cause = f"`{call.name}` {why}, and takes or gives more than numbers."
                raise self.refuse(node, cause)
            return None
        assert call.arguments is not None
        values = self.evaluate_all([*call.arguments.values()])
        self.is_loose |= helper.is_looser
        outer, self.may_regroup = self.may_regroup, helper.options.may_reassociate
        value = self.inline(node, helper, dict(zip(call.arguments, values, strict=True)))
        self.may_regroup = outer
        return value

    def is_outside(self, node: ast.expr) -> bool:
        return syntax.names_read(node).isdisjoint(self.frame.own)

    def can_inline(self, call: ir.Call, helper: ir.Function) -> bool:
        is_exact = not self.function.options.may_reassociate
        return (
            (helper.is_inlinable or helper.is_looser)
            and inlining.can_inline(call, helper)
            and not any(isinstance(s, ir.Section) for s in ir.walk(helper.body))
            and not (is_exact and _may_fix_exponent(call, helper))
        )

    def inline(
        self,
        node: ast.expr,
        helper: ir.Function,
        arguments: Mapping[str, Value],
        is_expression: bool = False,
    ) -> Value:
        helper = _prepare(helper, type_of(node))
        *body, last = self.globals.separate(helper.body)
        helper, result = replace(helper, body=tuple(body)), getattr(last.leaves[0], "value", None)
        live = syntax.names_read(result) if result else ()
        caller, stem = self.frame, self.stem
        self.frame = Frame.of(helper, helper.body, True, *live)
        self.frame.own |= arguments.keys()
        self.frame.is_expression = is_expression
        assigned, arrays = flow.assigned(helper.body), len(self.private)
        for name, value in arguments.items():
            if name in assigned:
                self.write([(syntax.name(name, type_of_value(value)), value)])
            else:
                value = map_numbers(value, partial(self.bind, wanted=name))
                self.state.bound[self.flat_name((name,))] = value
        with self.capture() as statements:
            self.run_block(helper.body)
            self.stem = stem
            value = self.evaluate(result) if result else syntax.literal(None)
            if statements:  # The result belongs with them, if they are outlined.
                wanted = "value" if is_expression else f"{helper.node.name}_result"
                value = map_numbers(value, partial(self.bind, wanted=wanted))
        self.frame, self.shortens = caller, self.shortens or len(self.private) > arrays
        if is_expression:
            self.emitted += ir.clone_uncommented(tuple(statements))
            return value
        self.calls += 1
        tag = frozenset([ir.InlinedCall(helper.node.name, self.calls)])
        tagged = [replace(s, inlined=s.inlined | tag) for s in statements]
        self.emitted += hoisting.add_comment(f"# {helper.node.name}, in line", tuple(tagged))
        return self.convert(node, value, type_of(node)) if result else value


def is_helper_call(node: ast.Call) -> bool:
    """Whether the call may be of a function that the user wrote."""
    target = syntax.bound_to(node.func)
    return (
        syntax.is_local(node.func)
        or hasattr(ir.python_function(target), "__code__")
        and not _is_library(target)
    )


def _is_library(target: object) -> bool:
    module = getattr(ir.python_function(target), "__module__", None) or "numpy"
    return (
        module.partition(".")[0] in ("numpy", "numba", "ast_tools")
        and module != definitions.__name__
    )


def _may_fix_exponent(call: ir.Call, helper: ir.Function) -> bool:
    """Whether a constant float argument could become an exponent. See `inlining`."""
    floats = {
        name
        for name, argument in (call.arguments or {}).items()
        if type(syntax.value_of(argument)) is float
    }
    return bool(floats) and inlining.may_fix_exponent(call, helper.body)


def _prepare(helper: ir.Function, type_: Type | None) -> ir.Function:
    """Return the helper with loops for its array code, and with one `return`, at its end."""
    known = _prepared_forms(helper.body[0])
    if helper not in known:
        plain = ir.run_stage(scalarize, helper, False, (), True)
        names = Names.anywhere(plain)
        body = inlining.export_globals(plain.body[plain.first_statement :])
        body = jumps.remove_loop_else(body, names)
        returns = [x for x in ir.nodes(ir.walk_rewritable(body)) if isinstance(x, ast.Return)]
        result = None
        if [*dict.fromkeys(returns)] == [getattr(body[-1], "node", None) if body else None]:
            body, result = body[:-1], returns[0].value
        elif returns:
            result = syntax.name(names.new(f"{helper.node.name}_result"), type_)
            body = jumps.remove_returns(body, result, names)
            result = result if result.id in flow.assigned(body) else None
        known[helper] = replace(plain, body=(*body, ir.Simple(ast.Return(result))))
    return known[helper]


@ir.cache_per_statement
def _prepared_forms(first: ir.Statement) -> dict[ir.Function, ir.Function]:
    return {}
