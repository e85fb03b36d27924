"""A lowering's own marks stay on a node's copies, and the verifier checks where they stand."""

import ast
from dataclasses import replace

import pytest

from ast_tools.compiler import ir
from ast_tools.compiler.frontend.reading import read
from ast_tools.compiler.frontend.source.capture import capture
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.verify import InvalidIR, verify
from ast_tools.compiler.lowering.buffers.marks import Padded
from ast_tools.compiler.lowering.vectors.marks import CompressedStore
from ast_tools.compiler.options import Options


def test_a_node_has_one_mark_of_each_class_and_its_copies_keep_them():
    plain = syntax.expression("a[k]", a="out", k="count")
    node = syntax.with_mark(syntax.with_mark(plain, CompressedStore("count", 1)), Padded())
    node = syntax.with_mark(node, CompressedStore("count", 2))
    for copy in (syntax.clone(node), syntax.substitute(node, {"count": syntax.literal(0)})):
        assert syntax.mark_of(copy, CompressedStore) == CompressedStore("count", 2)
        assert syntax.mark_of(copy, Padded)
    assert syntax.mark_of(plain, Padded) is None


def test_the_verifier_rejects_a_mark_on_the_wrong_kind_of_node():
    def nothing():
        pass

    wrong = ir.Simple(ast.Expr(syntax.with_mark(syntax.literal(1), CompressedStore("count", 1))))
    with pytest.raises(InvalidIR, match="misplaced mark `CompressedStore`"):
        verify(replace(read(capture(nothing), Options()), body=(wrong,)))
