"""Nodes and statements hold the answers to queries, which must never outlive their truth."""

import ast

import numpy as np
from ir_support import snippet, typed_ir

from ast_tools.compiler import ir
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import FLOAT64, INT64


def test_walks_agree_with_pythons_own():
    tree = ast.parse("def f(a, *b, c=1):\n    global g\n    return {**a, 1: [x for x in b if x]}")
    assert syntax.walk(tree) == syntax.walk(tree) == list(ast.walk(tree))
    assert all(syntax.children(x) == list(ast.iter_child_nodes(x)) for x in ast.walk(tree))


def test_a_changed_copy_has_its_own_answers():
    old = snippet("return n + m").body[0].node.value
    assert (syntax.key(old), syntax.names_read(old)) == ("n + m", {"n", "m"})
    clone, new = syntax.clone(old), syntax.copy_with(old, right=syntax.name("k"))
    assert (syntax.key(new), syntax.names_read(new)) == ("n + k", {"n", "k"})
    assert new.right in syntax.walk(new) and old.left not in syntax.walk(clone)
    assert syntax.names_read(old.left) and not syntax.names_read(syntax.as_store(old.left))
    assert not syntax.names_read(syntax.copy_with(old.left, bound=3))


def test_a_statement_forgets_its_answers_when_it_gets_types():
    type_of_value = ir.cache_per_statement(lambda statement: syntax.type_of(statement.node.value))

    def append_untyped(function):
        copy = ir.assign("t", syntax.name("x"))
        assert type_of_value(copy) is None
        return function.replace_statements(function.body, [*function.body, copy])

    assert type_of_value(ir.run_stage(append_untyped, snippet("y = x")).body[-1]) == FLOAT64


def test_an_index_that_changes_its_type_is_probed_after_all():
    def two_loops(n, u):
        total = 0.0
        for i in range(n):
            total += i
        for i in range(u):
            total += i
        return total

    first, second = ir.loops(typed_ir(two_loops, 1, np.uint64(1)).body)
    assert syntax.type_of(first.body[0].node.value) == INT64
    assert syntax.type_of(second.body[0].node.value).name == "uint64"
    assert syntax.type_of(second.body[0].node) == FLOAT64
