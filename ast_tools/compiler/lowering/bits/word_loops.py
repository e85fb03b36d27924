"""Bit-slicing runs a loop over arrays of packed bits on 64-bit words.

for i in range(n):            i_first = 0
    count += a[i]       ->    while i_first < n:
                                  i_words = min((n - i_first) // 64, whole_words(a, i_first))
                                  for word in range(i_words):
                                      count += popcount(word_at(a, i_first, word))
                                  ...  # then up to 64 iterations, under a mask

The masked word takes whatever whole ones cannot: a remainder, a start inside a byte, an index that
wraps, a strided view. A loop that can exit early skips the words in which it would not, and the
original loop takes over from there.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.dependences.lockstep import lockstep_reversal
from ast_tools.compiler.analysis.effects import objects, packing
from ast_tools.compiler.analysis.effects.raising import may_raise_itself
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.edits import guarding, prepare
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.ir.types import INT64, Type
from ast_tools.compiler.lowering.bits.logic import WIDTH, bits
from ast_tools.compiler.lowering.bits.preparation import count_exits, find_flags, simplify_body
from ast_tools.compiler.lowering.bits.statements import BodySlicer
from ast_tools.compiler.lowering.bits.values import Chunk, Unfit, is_one_bit
from ast_tools.compiler.lowering.masks import ALL, WORD
from ast_tools.errors import TransformError


def may_apply(function: ir.Function, arguments: Sequence[Type]) -> bool:
    """Return whether this function, which has no types yet, could meet a packed array."""

    def has_packed(type_: Type) -> bool:
        return bool(type_.packed) or objects.is_encoding(type_) or any(map(has_packed, type_.items))

    return any(map(has_packed, arguments)) or any(
        packing.exported_name(value) or packing.exported_name(type(value))
        for value in map(syntax.bound_to, ir.nodes(function.body))
    )


def can_bit_slice(function: ir.Function, loop: ir.For) -> bool:
    """Return whether the loop will be bit-sliced, unless a later step marks a loop around it."""
    if not _is_candidate(loop):
        return False
    try:
        _bit_slice(function, loop)
    except Unfit:
        return False
    return True


def bit_slice_loops(function: ir.Function) -> ir.Function:
    """Bit-slice each loop that allows it. Its accesses cannot be analysed afterwards."""
    for loop in filter(_is_candidate, ir.loops(function.body)):
        try:
            function = _bit_slice(function, loop)
        except Unfit as cause:
            text = f"reads and writes packed bits one at a time: {cause}"
            function = function.record(decisions.Skipped(loop.place, text))
    return function


@ir.cache_per_statement
def _is_candidate(loop: ir.Statement) -> bool:
    assert isinstance(loop, ir.For)
    return not ir.loops(loop.body) and any(map(is_one_bit, ir.nodes(loop.body)))


def _bit_slice(function: ir.Function, found: ir.For) -> ir.Function:
    if not isinstance(found, ir.Loop) or found.stride != 1:
        raise Unfit("it does not count upwards in ones")
    around = [s for s in function.ancestors(found) if isinstance(s, ir.Loop)]
    for outer in around:
        if outer.vectorized or outer.staged or outer.unrolled and outer.unrolled.jam:
            raise Unfit(f"loop `{outer.name}` round it is jammed, staged or vectorised")
    if found.staged or found.mapped:
        raise Unfit("it is staged, or dealt out to threads")
    function, loop = prepare.canonicalize_in(function, found, "")
    plain = replace(loop, body=simplify_body(loop.body), orelse=(), unrolled=None, vectorized=None)
    for node in ir.nodes(plain.body):
        if may_raise_itself(node, function.options):
            raise Unfit(f"`{syntax.key(node)}` could raise, or has effects of its own")
    new = _Builder(function, loop, plain).build()
    guards = _legality_guards(function.replace_statements([loop], [plain]), plain)
    if guards and any(outer.mapped and outer.mapped.run == "must" for outer in around):
        # Guard this loop alone. Outside the `run="must"` map, a failed guard would have to raise.
        site = ir.Guarded((loop,), guarding.copy_untransformed((loop,)), guards, line=loop.line)
        function, guards = function.replace_statements([loop], [site]), ()
    function = guarding.add_guards(function, [loop], guards).replace_statements([loop], new)
    text = f"runs on words of packed bits, {WIDTH} iterations at a time"
    if loop.unrolled or loop.vectorized:
        text += f", in place of {'lanes' if loop.vectorized else 'unrolled copies'}"
    return function.record(decisions.Vectorized(loop.place, text))


def _legality_guards(function: ir.Function, loop: ir.Loop) -> tuple[ir.Guard, ...]:
    try:
        nest, reversal = lockstep_reversal(function, loop, WIDTH, lambda a, b: b.order < a.order)
        return nest.require_legal(reversal, "", "")
    except TransformError as refusal:
        raise Unfit(f"its iterations have to keep their order. {refusal.cause}") from None
    except LimitExceeded:
        raise Unfit("its dependences took too long to decide") from None


def _alignment_test(body: BodySlicer) -> ast.expr | None:
    """Return the test that every load starts on a byte, if that deserves its own loop version.

    `word_at` branches on alignment, and LLVM does not unswitch a loop that is nested so deeply.
    That matters only where LLVM can vectorize. `a[i]` and `a[i + 1]` could never both pass.
    """
    accesses = body.loaded.values()
    places = {syntax.key(i.elts[-1] if isinstance(i, ast.Tuple) else i) for _, i in accesses}
    if len(places) != 1 or ir.loops(body.emitted) or count_exits(body.loop.body):
        return None
    tests = [bits("aligned_words", *access, type=INT64) for access in accesses]
    return ast.BoolOp(ast.And(), tests) if len(tests) > 1 else tests[0]


class _Builder:
    def __init__(self, function: ir.Function, loop: ir.Loop, plain: ir.Loop) -> None:
        """`plain` is `loop` with its body simplified."""
        self.loop, self.plain, self.names = loop, plain, Names.at(function, loop)
        assigned = flow.assigned(plain.body)
        self.results = flow.loop_carried(loop) & assigned | find_flags(plain)
        live = flow.live_after(function, loop) | flow.upward_exposed(loop.orelse)
        live_out = live & (assigned - self.results)
        if unsure := live_out - flow.assigned_first(loop.body):
            raise Unfit(f"`{min(unsure)}` keeps the value that some one iteration gave it")
        # The last iteration is peeled if the variables that it leaves are read later.
        self.peels_last = bool(live_out) or loop.variable in live

    def new_variable(self, wanted: str, type_: Type = INT64) -> ast.expr:
        return syntax.name(self.names.new(wanted), type_)

    def slice_body(self, chunk: Chunk, *leaving: ir.Statement) -> BodySlicer:
        leave = (*leaving, ir.Simple(ast.Break()))
        return BodySlicer(self.plain, chunk, Names(self.names.taken), self.results, leave)

    def build(self) -> ir.Block:
        loop, stem = self.loop, self.loop.variable
        first, count, length = (
            self.new_variable(f"{stem}_{s}") for s in ("first", "words", "length")
        )
        number, active = self.new_variable("word"), self.new_variable("active", WORD)
        stop = syntax.plus(loop.stop, -1 if self.peels_last else 0)
        prologue = [ir.assign(first, loop.start)]
        if syntax.is_call_to(loop.stop, min, max):
            prologue.append(ir.assign(end := self.new_variable(f"{stem}_end"), stop))
            stop = end
        chunk = Chunk(first, number, syntax.literal(WIDTH), ALL)
        leaving = ir.assign(count, number)
        whole = self.slice_body(chunk, leaving)
        partial = self.slice_body(Chunk(first, None, length, active))
        if not (whole.loaded or whole.stores):
            raise Unfit("it does not move along a row of bits, one element at a time")
        rest, more = syntax.subtract(stop, first), expression("a < b", a=first, b=stop)
        targets = list(whole.targets.values())
        limits = [bits("aligned_words", *access, type=INT64) for _, *access in targets]
        read = [access for key, access in whole.loaded.items() if key not in whole.targets]
        limits += [bits("whole_words", *access, type=INT64) for access in read]
        most = expression("rest // width", rest=rest, width=WIDTH)
        step = syntax.literal(WIDTH)
        if targets:
            step = expression("a or b", a=bits("head_length", *targets[0][1:], type=INT64), b=step)
        masked = (
            ir.from_template("n = min(rest, step)", n=length, rest=rest, step=step),
            ir.assign(active, bits("low_bits", length)),
            *partial.emitted,
            ir.from_template("a += b", a=first, b=length),
        )
        counted: ir.Statement = ir.range_loop(syntax.key(number), 0, count, whole.emitted)
        if on_bytes := _alignment_test(whole):
            aligned = self.slice_body(replace(chunk, reader="aligned_word"), leaving)
            copy = ir.range_loop(syntax.key(number), 0, count, aligned.emitted)
            counted = ir.If(on_bytes, (copy,), (counted,))
        passes = (
            ir.assign(count, syntax.call(expression("min"), most, *limits) if limits else most),
            *(ir.assign(view, bits("words", *access, count)) for view, *access in targets),
            counted,
            ir.from_template("a += b", a=first, b=syntax.times(WIDTH, count)),
            ir.If(more, masked),
        )
        after = loop.orelse
        if self.peels_last or count_exits(self.plain.body):
            after = (replace(loop, start=first, unrolled=None, vectorized=None, comments=()),)
        return ir.inherit_comments(loop, [*prologue, ir.While(more, passes), *after])
