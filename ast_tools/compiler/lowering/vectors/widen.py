"""Widening turns scalar statements into vector ones, with if-conversion where lanes diverge.

while z < limit:            running = z < limit
    z = z * z + c    ->     while any_lane(running):
                                z = where(running, z * z + c, z)
                                running = running & (z < limit)
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, varying
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.varying import VectorCode
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import array_type, is_real
from ast_tools.compiler.lowering.masks import Mask, and_, expand_update, invert, is_costly
from ast_tools.compiler.lowering.vectors import ordered_sums
from ast_tools.compiler.lowering.vectors.calls import vector
from ast_tools.compiler.lowering.vectors.marks import AllLanes, SharedSum
from ast_tools.compiler.lowering.vectors.preparation import PreparedBody
from ast_tools.compiler.lowering.vectors.widen_values import ValueWidener, part_of
from ast_tools.compiler.normalize.flattening import cleanup


class Widener(ValueWidener):
    def __init__(self, scalar: PreparedBody) -> None:
        super().__init__(scalar)
        self.relaxed: set[str] = set()  # elements that the enclosing test compares; see `store`
        self.kept = frozenset[str]()  # the variables that some inactive lane may read later
        self.defined = set(scalar.live_in)  # the varying variables that have a value so far

    def widen_body(self, tail: Mask) -> ir.Block:
        """Return the widened body. `tail` masks the lanes that are inside the loop's range."""
        self.mask, self.tail, self.nonempty = tail, tail, (tail,)
        known = {self.scalar.index: syntax.INT64} | ir.variable_types(self.scalar.body)
        last = [
            ir.assign(name, vector("last_lane", own, *([tail] if tail else []), type=known[own]))
            for name, own in self.scalar.live_out.items()
        ]
        sums = [self.add_in_order(name, terms) for name, terms in self.scalar.terms.items()]
        block = (*self.widen_block(self.scalar.body), *last, *sums)
        # A mask hides these from every lane that would read them unassigned.
        unset = flow.upward_exposed(block) - self.scalar.incoming
        unset &= flow.assigned(self.scalar.body) - self.scalar.live_in - self.scalar.private
        return (*map(self.initialize, sorted(unset)), *block)

    def initialize(self, name: str) -> ir.Statement:
        uses = scalars.mentions(self.scalar.body, name)
        zero = cleanup.zero_for({type_ for type_ in map(type_of, uses) if type_})
        is_vector = name in self.scalar.varying
        return ir.assign(name, vector("splat", zero, self.scalar.lanes) if is_vector else zero)

    def add_in_order(self, name: str, terms: list[ast.expr]) -> ir.Statement:
        type_ = type_of(terms[0])
        assert type_ is not None
        total = syntax.name(name, type_)
        if name in self.scalar.extremes:
            term = terms[0] if self.varies(terms[0]) else vector("splat", *terms, self.scalar.lanes)
            given = syntax.expression(self.scalar.extremes[name]), total, term, self.tail
            return ir.assign(total, vector("extreme_in_order", *filter(None, given), type=type_))
        if self.tail:
            terms = [vector("where", self.tail, x, ordered_sums.neutral_term(type_)) for x in terms]
        else:
            terms = [x if self.varies(x) else vector("splat", x, self.scalar.lanes) for x in terms]
        return ir.assign(total, vector("add_in_order", total, *terms, type=type_))

    def widen_block(self, block: ir.Block) -> ir.Block:
        result: list[ir.Statement] = []
        for statement in block:
            with self.capture() as new:
                self.widen_statement(statement)
            result += ir.inherit_comments(statement, new)
        return tuple(result)

    def widen_statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Loop | ir.While):
            live = self.scalar.divergence.live.after[statement] | flow.loop_carried(statement)
            # An earlier iteration may have assigned these.
            self.defined |= flow.assigned([statement]) & (self.kept | live)
        if isinstance(statement, ir.Simple):
            self.widen_simple(statement)
        elif isinstance(statement, ir.If):
            self.widen_branch(statement)
        elif isinstance(statement, ir.While) and self.varies(statement.test):
            self.widen_while(statement)
        elif isinstance(statement, ir.Loop | ir.While):
            for leaf in statement.leaves:
                if self.varies(leaf) or not scalars.is_pure(self.function, leaf):  # type: ignore[arg-type]
                    raise self.refuse(leaf)
            with self.skip_if_empty():
                self.emitted.append(replace(statement, body=self.widen_block(statement.body)))
        else:
            raise self.refuse(statement.leaves[-1] if statement.leaves else self.scalar.loop.target)

    @contextmanager
    def diverging(self, statement: ir.Statement, block: ir.Block, mask: ast.expr) -> Iterator[None]:
        """Widen one block of the statement, which only the lanes in `mask` run."""
        outer, self.kept = self.kept, self.kept | self.scalar.divergence.kept(statement, block)
        with self.under_mask(mask):
            yield
        self.kept = outer

    def widen_arm(self, branch: ir.If, block: ir.Block, mask: ast.expr) -> None:
        """Widen one arm. If it is costly, or unsafe with no lane active, `any_lane` guards it."""
        operations = (n for n in ir.nodes(block) if isinstance(n, ast.Subscript | ast.BinOp))
        needed = any(self.is_shared(node) and self.is_risky(node) for node in operations)
        skips = needed or is_costly(ir.nodes(block))
        with self.diverging(branch, block, mask), self.skip_if_empty(skips):
            self.emitted.extend(self.widen_block(block))

    def is_shared(self, node: ast.expr) -> bool:
        """Whether one instruction computes the node for all lanes, whichever of them are active."""
        return not self.varies(node.slice if self.is_private(node) else node)  # type: ignore[attr-defined]

    def widen_branch(self, branch: ir.If) -> None:
        mask, all_lanes = self.mask, syntax.mark_of(branch.test, AllLanes)
        if all_lanes and self.varies(branch.test):
            going = vector("any_lane", and_(mask, syntax.negate(branch.test)))
            self.emitted.append(replace(branch, test=syntax.negate(going)))
        elif all_lanes:  # Its `break` ends an inner loop, and `widen_simple` expects a search's.
            self.emitted.append(branch)
        elif not self.varies(branch.test):
            test, before = self.widen(branch.test), set(self.defined)
            body, taken = self.widen_block(branch.body), self.defined
            self.defined = before
            orelse = self.widen_block(branch.orelse)
            self.defined |= taken
            self.emitted.append(replace(branch, test=test, body=body, orelse=orelse))
        else:
            taken_by, loaded = self.bind(and_(mask, self.to_mask(branch.test))), self.loaded
            elements = _elements_read(branch.test, flow.assigned([branch]))
            self.loaded = {**dict.fromkeys(elements, mask), **loaded}
            sides = integers.operands(branch.test) if updates.is_ordering(branch.test) else []
            own = {syntax.key(side) for side in sides if self.is_contiguous(side)}
            relaxed = self.relaxed
            self.relaxed = set() if branch.orelse else own & self.loaded.keys()
            self.widen_arm(branch, branch.body, taken_by)
            self.relaxed = relaxed
            if branch.orelse:
                self.widen_arm(branch, branch.orelse, self.bind(and_(mask, invert(taken_by))))
            self.loaded = loaded

    def widen_while(self, loop: ir.While) -> None:
        """Widen a `while` whose test varies. It runs until the last lane is done."""
        running = self.bind(and_(self.mask, self.to_mask(loop.test)), "running")
        nonempty, self.nonempty = self.nonempty, (*self.nonempty, running)
        with self.diverging(loop, loop.body, running), self.capture() as body:
            body += self.widen_block(loop.body)
            body.append(ir.assign(running, and_(running, self.to_mask(loop.test))))
        self.nonempty = nonempty
        self.emitted.append(replace(loop, test=self.any_active(running), body=tuple(body)))

    def widen_simple(self, statement: ir.Simple) -> None:
        node, mask = statement.node, self.mask
        value = node.value if isinstance(node, ast.Expr) else None
        if isinstance(node, ast.Pass) or isinstance(value, ast.Constant):
            return
        if value and getattr(syntax.bound_to(getattr(value, "func", node)), "name", "") == "assume":
            if mask is self.tail and not self.varies(node):
                self.emitted.append(statement)
        elif isinstance(node, ast.Assert) and not (node.msg and self.varies(node.msg)):
            fails = vector("any_lane", and_(mask, invert(self.to_mask(node.test))))
            self.emitted.append(ir.Simple(syntax.copy_with(node, test=syntax.negate(fails))))
        elif isinstance(node, ast.Raise) and not self.varies(node):
            with self.skip_if_empty():
                self.emitted.append(statement)
        elif isinstance(node, ast.Break):  # A search goes back to the start of this vector.
            assert self.scalar.loop.vectorized is not None
            first = syntax.name(self.scalar.first, syntax.INT64)
            with self.skip_if_empty():
                self.emitted += [
                    ir.assign(self.scalar.loop.vectorized.resume_variable, first),
                    statement,
                ]
        elif syntax.mark_of(node, VectorCode) and isinstance(node, ast.AugAssign):
            count = vector("count_lanes", mask) if mask else self.scalar.lanes
            amount = syntax.times(node.value, count)
            self.emitted.append(ir.Simple(syntax.copy_with(node, value=amount)))
        elif syntax.mark_of(node, VectorCode):
            self.emitted.append(statement)
        elif varying.is_private_allocation(statement):
            self.allocate(statement)
        elif isinstance(node, ast.AugAssign) and syntax.mark_of(node, SharedSum):
            self.add_to_element(node.target, ordered_sums.shared_term(statement))
        elif isinstance(node, ast.AugAssign) and _updates_value(node):
            self.assign([(node.target, expand_update(node))], statement)
        elif isinstance(node, ast.Assign):
            pairs = [
                pair for target in node.targets for pair in syntax.pair_targets(target, node.value)
            ]
            self.assign(pairs, statement)
        else:
            raise self.refuse(node)

    def add_to_element(self, element: ast.expr, term: ast.expr | None) -> None:
        """Add each active lane's term to one element, in order unless floats may be regrouped."""
        type_, total = type_of(element), syntax.as_load(element)
        if type_ is None or term is None or self.varies(element):
            raise self.refuse(element, "Several lanes may add to this element at once.")
        with self.skip_if_empty():
            terms = vector("splat", self.widen(term), self.scalar.lanes)
            if self.mask:
                terms = vector("where", self.mask, terms, ordered_sums.neutral_term(type_))
            if self.function.options.may_reassociate:
                folded = vector("fold", syntax.expression("operator.add"), terms, type=type_)
                value = syntax.expression("a + b", a=total, b=folded)
            else:
                value = vector("add_in_order", total, terms, type=type_)
            self.emitted.append(ir.assign(element, value))

    def allocate(self, statement: ir.Simple) -> None:
        """Give a private array a last axis for the lanes, and room for the longest lane."""
        node = statement.node
        assert isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)
        (shape, dtype), old = node.value.args, type_of(node.value)
        assert old is not None
        lengths, name = [], syntax.key(node.targets[0])
        for length in getattr(shape, "elts", [shape]):
            is_fixed = not syntax.names_read(length) & flow.assigned([self.scalar.loop])
            if not is_fixed and (self.varies(length) or self.may_be_empty):
                own = self.widen(length)
                own = vector("where", self.mask, own, 0) if self.mask else own
                length = vector("fold", syntax.expression("max"), own, type=syntax.INT64)
            lengths.append(length)
        type_, wider = array_type(old.element, old.ndim + 1), (*lengths, self.scalar.lanes)
        call = syntax.call(node.value.func, syntax.tuple_of(*wider), dtype, type=type_)
        new = ir.assign(name, call)
        if syntax.names_read(shape) & flow.assigned([self.scalar.loop]):
            self.emitted.append(new)
        else:
            self.scalar.allocations[name] = new

    def assign(self, pairs: list[tuple[ast.expr, ast.expr]], statement: ir.Simple) -> None:
        pairs = [part for pair in pairs for part in _split_complex_store(*pair)]
        values = [self.widen(value) for _, value in pairs]
        if all(isinstance(target, ast.Name) for target, _ in pairs):
            blended = [self.blend(t, v, new) for (t, v), new in zip(pairs, values, strict=True)]
            node = statement.node
            if isinstance(node, ast.AugAssign) and isinstance(blended[0], ast.BinOp):
                update = syntax.copy_with(node, value=blended[0].right)
                self.emitted.append(replace(statement, node=update))
            else:
                targets = syntax.group(*(target for target, _ in pairs))
                new = ir.assign(targets, syntax.group(*blended))
                self.emitted.append(replace(new, trailing=statement.trailing))
            return
        if len(pairs) > 1:  # Every value is computed before any is stored.
            distinct = dict(zip((written for _, written in pairs), values, strict=True))
            names = {written: self.bind(value, "value") for written, value in distinct.items()}
            values = [names[written] for _, written in pairs]
        for (target, written), value in zip(pairs, values, strict=True):
            if isinstance(target, ast.Name):
                self.emitted.append(ir.assign(target, self.blend(target, written, value)))
            elif isinstance(target, ast.Subscript):
                store = self.store(target, value)
                self.emitted.append(ir.Simple(ast.Expr(store), trailing=statement.trailing))
            elif (
                self.varies(written)
                or not isinstance(target, ast.Tuple)
                or flow.assigned([statement]) & self.scalar.varying
            ):
                raise self.refuse(target)
            else:
                self.emitted.append(ir.assign(target, value))

    def store(self, target: ast.Subscript, value: ast.expr) -> ast.expr:
        """Widen a store. In `if new < a[j]: a[j] = new`, the other lanes rewrite the old value."""
        key, array = syntax.key(target), type_of(target.value)
        is_own = self.is_private(target) and self.is_shared(target) and not self.may_be_empty
        if is_own and self.mask is self.tail:
            return self.widen_access("store", target, None, value)
        if not (is_own or key in self.relaxed) or self.mask is None or not array or array.packed:
            return self.widen_access("store", target, self.mask, value)
        wider = None if is_own else self.loaded[key]
        if type_of(value) != array.element:
            value = vector("splat", value, self.scalar.lanes)
            value = vector("apply", syntax.number_class(array.element), value, type=array.element)
        old = self.widen_access("load", syntax.as_load(target), wider)
        blended = vector("where", self.mask, value, old, type=array.element)
        return self.widen_access("store", target, wider, blended)

    def is_contiguous(self, node: ast.AST) -> bool:
        """Return whether this is an array element that is contiguous from lane to lane."""
        if not isinstance(node, ast.Subscript) or not syntax.info(node).nonnegative:
            return False
        *rows, last = syntax.indices(node)
        index = integers.evaluate(syntax.name(self.scalar.index, syntax.INT64))
        offset = integers.evaluate(last, self.scalar.varying - {self.scalar.index}) - index
        return not (offset.is_opaque or self.varies(offset.node()) or any(map(self.varies, rows)))

    def blend(self, target: ast.expr, written: ast.expr, value: ast.expr) -> ast.expr:
        """Return the variable's new value, in which inactive lanes keep the old one if needed."""
        assert isinstance(target, ast.Name)
        name, type_, mask = target.id, type_of(target) or type_of(written), self.mask
        if name not in self.scalar.varying:
            return value
        if type_ and not is_real(type_):
            raise self.refuse(target, f"`{name}` differs between lanes, and is not a real number.")
        is_partial = name in self.kept and name in self.defined
        self.defined.add(name)
        if mask and (is_partial or name in self.scalar.live_in):
            if _is_rounded_by_blending(self.scalar.body, name):
                raise self.refuse(target, f"`{name}` has several types; give it one.")
            return vector("where", mask, value, syntax.as_load(target), type=type_)
        return value if self.varies(written) else vector("splat", value, self.scalar.lanes)


def _split_complex_store(target: ast.expr, value: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    """Turn `z[i] = complex(a, b)` into `z.real[i] = a` and `z.imag[i] = b`."""
    if isinstance(target, ast.Subscript) and syntax.is_call_to(value, complex) and value.args[1:]:
        return [(part_of(target, "real"), value.args[0]), (part_of(target, "imag"), value.args[1])]
    return [(target, value)]


def _is_rounded_by_blending(body: ir.Block, name: str) -> bool:
    """Return whether blending the variable's types makes a float of a 64-bit integer."""
    updates = {n.target: n for n in ir.nodes(body) if isinstance(n, ast.AugAssign)}
    uses = scalars.mentions(body, name)
    types = {type_ for use in uses for type_ in map(type_of, (use, updates.get(use, use))) if type_}
    kinds = {type_.kind for type_ in types}
    as_float = "float" in kinds or "int" in kinds and any(type_.name == "uint64" for type_ in types)
    reads = (type_of(use) for use in uses if isinstance(use.ctx, ast.Load) or use in updates)
    return as_float and any(type_ and type_.is_integer and type_.itemsize == 8 for type_ in reads)


def _elements_read(test: ast.expr, changed: set[str]) -> Iterator[str]:
    """Yield the elements that the test always reads, at indices that do not use `changed`."""
    if isinstance(test, ast.BoolOp):
        yield from _elements_read(test.values[0], changed)
    elif isinstance(test, ast.Subscript):
        if all(flow.is_invariant(part, changed) for part in (test.value, *syntax.indices(test))):
            yield syntax.key(test)
    elif isinstance(test, ast.Compare | ast.BinOp | ast.UnaryOp):
        for operand in integers.operands(test)[:2]:
            yield from _elements_read(operand, changed)


def _updates_value(node: ast.AugAssign) -> bool:
    type_ = type_of(node.target)
    return not flow.is_in_place(node) or type_ is not None and type_.is_number
