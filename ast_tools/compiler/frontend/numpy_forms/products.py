"""These forms contract arrays. Each is an `einsum`, which becomes a nest for the scheduler.

A product of two matrices or vectors of floats is left to BLAS.
"""

from __future__ import annotations

import ast
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ast_tools.compiler.frontend.numpy_forms.builder import Builder, form, indices, nest, subscript
from ast_tools.compiler.frontend.numpy_forms.operands import Operand, blur, sum_dtype

Labels = list[str | int]  # A number labels an axis of `...`, counting back from the last.


def _parse(text: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    def label(term: str, dots: int) -> Labels:
        before, _, after = term.partition("...")
        return [*before, *(range(-dots, 0) if "..." in term else ()), *after]

    given, arrow, result = text.replace(" ", "").partition("->")
    terms = list(zip(given.split(","), ranks, strict=True))
    dots = [rank - len(term.replace("...", "")) for term, rank in terms]
    if not arrow:
        counts = Counter(letter for letter in given if letter.isalpha())
        result = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    return [label(term, n) for (term, _), n in zip(terms, dots, strict=True)], label(
        result, max(dots)
    )


def _contract(b: Builder, terms: list[Labels], result: Labels, given: list[Operand]) -> Operand:
    dtype = np.result_type(*(x.dtype for x in given))
    arrays = {f"x{at}": b.name(x) for at, x in enumerate(given)}
    labels = list(dict.fromkeys([*result, *(label for term in terms for label in term)]))
    index = dict(zip(labels, indices(len(labels)), strict=True))
    reads, more = [[index[label] for label in term] for term in terms], dict[str, Operand]()
    for label, name in index.items():
        places = [
            (at, axis) for at, x in enumerate(terms) for axis, y in enumerate(x) if y == label
        ]
        lengths = [b.shape(arrays[f"x{at}"])[axis] for at, axis in places]
        if isinstance(label, int) or any(length.is_constant for length in lengths):
            more[f"size_{name}"], steps = b.broadcast(lengths, ValueError)
            for (at, axis), step in zip(places, steps, strict=True):
                more[f"step{at}_{axis}"] = step
                scaled = f"{name} * step{at}_{axis}"
                reads[at][axis] = scaled if not step.is_constant else name if step.sample else "0"
        else:
            more[f"size_{name}"] = lengths[0]
            for other in lengths[1:]:
                text = "the operands' lengths differ along a named axis, which is not broadcast"
                b.require("a == b", ValueError, text, a=lengths[0], b=other)
    # BLAS too adds the products of two float32 matrices in float32. Other sums may be far longer.
    is_matrix = len(result) > 1 and len(given) > 1
    wide = dtype if is_matrix else sum_dtype(dtype)
    term = " * ".join(f"dtype({subscript(x, own)})" for x, own in zip(arrays, reads, strict=True))
    loops = [(name, f"size_{name}") for name in index.values()]
    element = subscript("product", (index[label] for label in result))
    inner = "total = wide(0)", nest(loops[len(result) :], f"total += {term}"), f"{element} = total"
    start = "product = np.empty(shape, dtype)\n" if result else ""
    text = f"{start}{nest(loops[: len(result)], *inner)}\nreturn product"
    shape = [more[f"size_{index[label]}"] for label in result]
    return b.cast(
        b.expand(text, shape=shape, dtype=dtype.type, wide=wide.type, **arrays, **more), dtype
    )


@form(np.einsum)
def _einsum(b: Builder, subscripts: Operand, /, *given: Operand, optimize: Any = False) -> Operand:
    if not isinstance(subscripts.sample, str):
        raise b.refuse("Its subscripts are not a constant string.", 'Write them out: "ij,jk->ik".')
    operands = list(map(b.array, given))
    np.einsum(subscripts.sample, *(blur(x.sample) for x in operands), optimize=optimize)
    terms, result = _parse(subscripts.sample, [x.ndim for x in operands])
    while optimize and len(terms) > 2:  # Two operands at a time need fewer loops than all at once.
        later = {*result, *(label for term in terms[2:] for label in term)}
        kept = [label for label in dict.fromkeys(terms[0] + terms[1]) if label in later]
        operands[:2], terms[:2] = [_contract(b, terms[:2], kept, operands[:2])], [kept]
    if len(terms) == 1 and {*terms[0]} == {*result}:  # NumPy returns a view of it.
        while twice := next((x for x in terms[0] if terms[0].count(x) > 1), None):
            i, j, *_ = (at for at, label in enumerate(terms[0]) if label == twice)
            operands[0] = b.expand("np.diagonal(x, axis1=i, axis2=j)", x=operands[0], i=i, j=j)
            terms[0] = [*(x for at, x in enumerate(terms[0]) if at not in (i, j)), twice]
        return b.expand("np.transpose(x, axes)", x=operands[0], axes=[*map(terms[0].index, result)])
    return _contract(b, terms, result, operands)


@form(np.matmul)
def matmul(b: Builder, x1: Operand, x2: Operand, /) -> Operand:
    left, right = b.array(x1), b.array(x2)
    sample = blur(blur(left.sample) @ blur(right.sample))
    if max(left.ndim, right.ndim) <= 2 and sample.dtype.kind in "fc":
        nodes = [b.cast(operand, sample.dtype).node for operand in (left, right)]
        return Operand(ast.BinOp(nodes[0], ast.MatMult(), nodes[1]), sample)
    rows, columns = "i" * (left.ndim > 1), "j" * (right.ndim > 1)
    text = f"...{rows}k,...k{columns}->...{rows}{columns}"
    return _contract(b, *_parse(text, [left.ndim, right.ndim]), [left, right])


@form(np.tensordot)
def _tensordot(builder: Builder, a: Operand, b: Operand, axes: Any = 2) -> Operand:
    a, b = builder.array(a), builder.array(b)
    axes = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left: Labels = [*string.ascii_lowercase[: a.ndim]]
    right: Labels = [*string.ascii_uppercase[: b.ndim]]
    for mine, theirs in zip(
        builder.axes(axes[0], a.ndim), builder.axes(axes[1], b.ndim), strict=True
    ):
        right[theirs] = left[mine]
    result = [label for label in left + right if (label in left) != (label in right)]
    return _contract(builder, [left, right], result, [a, b])


@form(np.dot)
def _dot(builder: Builder, a: Operand, b: Operand) -> Operand:
    a, b = builder.array(a), builder.array(b)
    if not (a.ndim and b.ndim):
        return builder.expand("a * b", a=a, b=b)
    return matmul(builder, a, b) if b.ndim <= 2 else _tensordot(builder, a, b, (-1, -2))


@form(np.inner)
def _inner(builder: Builder, a: Operand, b: Operand, /) -> Operand:
    is_scalar = not (builder.array(a).ndim and builder.array(b).ndim)
    return _dot(builder, a, b) if is_scalar else _tensordot(builder, a, b, (-1, -1))
