"""The helpers that passes are written with."""

import ast
import gc
import inspect
import pickle
import sys
import weakref

import libcst as cst
import libcst.matchers as m
import pytest
from libcst.codemod import CodemodContext
from libcst.metadata import ExpressionContext, MetadataWrapper

import ast_tools
from ast_tools import common, cst_utils, metadata, stack, to_source, transformers, visitors
from ast_tools import immutable_ast as frozen
from ast_tools.passes import apply_passes
from ast_tools.pattern import ASTPattern, ast_match
from ast_tools.transformers import node_tracker, normalizers
from ast_tools.transformers.if_inliner import inline_ifs
from ast_tools.transformers.loop_unroller import Unroller, unroll_for_loops
from ast_tools.transformers.symbol_replacer import replace_symbols
from ast_tools.utils import BiMap
from ast_tools.visitors.node_finder import NodeFinder

pytestmark = pytest.mark.quick

parse, expression = cst.parse_module, cst.parse_expression
LEVEL = "global"


def test_trees_of_objects(load_module):
    text = 'class A:\n    def f(self):  # why\n        return """\nleft"""\n'
    module = load_module(text)
    assert to_source(common.get_cst(module)) == to_source(common.get_cst(module.A)) == text
    assert (
        to_source(common.get_cst(module.A().f)) == 'def f(self):  # why\n    return """\nleft"""\n'
    )
    for thing, kind in ((module, ast.Module), (module.A, ast.ClassDef), (module.A.f, ast.stmt)):
        assert isinstance(common.get_ast(thing), kind)
        assert common.get_ast(thing) is common.get_ast(thing)
        assert common.get_cst(thing) is common.get_cst(thing)


@pytest.mark.skipif(sys.gettrace() is not None, reason="A tracer may be using a frame's locals")
@pytest.mark.parametrize("use", [common.get_ast, common.get_cst, apply_passes([])])
def test_the_other_locals_of_a_running_function_are_not_kept(use):
    table = {1}
    reference = weakref.ref(table)

    def unrelated(x):
        return x + 1

    result = use(unrelated)
    del table
    gc.collect()
    assert result and reference() is None


def test_a_dictionary_of_locals_that_is_in_use_stays_whole():
    def unrelated(x):
        return x + 1

    names = locals()
    common.get_ast(unrelated)
    assert names["unrelated"] is unrelated


def test_running_trees(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = stack.SymbolTable({"a": 1}, {"a": 2, "b": 3})
    for tree in (ast.parse, parse, cst.parse_statement):
        function = ast_tools.exec_def_in_file(tree("def f():\n    return a + b\n"), env)
        assert function() == 4 and inspect.getsource(function) == "def f():\n    return a + b\n"
    assert len(list(tmp_path.glob(".ast_tools/*.py"))) == 3 and "f" not in env
    assert common.exec_in_file(parse("c = a"), env, "out", "c.py", parse("shown"))["c"] == 1
    assert (tmp_path / "out" / "c.py").read_text() == "shown"
    with pytest.raises(TypeError, match="one `def`"):
        common.exec_def_in_file(parse("c = 1"), env)


def test_free_names():
    tree, env = parse("import a.b\nclass P:\n  inner = 1\nP0 = P10 = 1"), {"_auto_name_0": 1}
    assert visitors.used_names(tree) == {"a", "P", "P0", "P10"}
    assert visitors.used_names(tree.body[1].body) == {"inner"}
    assert common.is_free_name(tree, env, "P1") and not common.is_free_prefix(tree, env, "P1")
    assert [common.gen_free_name(tree, env, p) for p in (None, "P", "Q")] == [
        "_auto_name_1",
        "P1",
        "Q",
    ]
    assert [common.gen_free_prefix(tree, env, p) for p in (None, "P")] == ["_auto_prefix_0", "P2"]


def test_the_stack():
    LEVEL = "outer"  # noqa: F841

    def inner(LEVEL, *skipped):
        return stack.get_symbol_table(skipped)

    assert inner("inner")["LEVEL"] == "inner" and inner("inner", inner)["LEVEL"] == "outer"
    tables = []
    for step in range(2):  # noqa: B007
        tables += [stack.get_symbol_table(), stack.get_symbol_table(copy_locals=True)]
    assert [table["step"] for table in tables] == [1, 0, 1, 1]
    table, given = stack.inspect_symbol_table(lambda table, x: (table, x))(x=5)
    assert (table.locals["LEVEL"], table.globals["LEVEL"], given) == ("outer", "global", 5)
    names = stack.inspect_enclosing_env(lambda env: env, st=stack.SymbolTable({}, {"step": 9}))()
    assert type(names) is dict and (names["LEVEL"], names["step"]) == ("outer", 9)


def test_collectors_and_the_finder():
    tree = parse("a = b.c = d(e=f, g=None)\ndel h\ni += 1\n")
    assert visitors.collect_names(tree) == set("abdfhi")
    assert visitors.collect_names(tree, ExpressionContext.LOAD) == set("bdf")
    assert visitors.collect_names(tree, [ExpressionContext.STORE, ExpressionContext.DEL]) == set(
        "ahi"
    )
    assert list(map(to_source, visitors.collect_targets(tree))) == ["a\n", "b.c\n"]
    assert list(map(to_source, visitors.collect_targets(tree, cst.Attribute))) == ["b.c\n"]

    class ByName(NodeFinder):
        def _get_key(self, node):
            return getattr(node, "id", None)

    (finder := ByName(ast.Name("x"))).visit(ast.parse("y\nx\nx"))
    assert finder.target.lineno == 2


def test_deep_nodes():
    def deep(text):
        return cst_utils.DeepNode(parse(text))

    plain = deep("def f(a):\n    if a:\n        return a[1], -b\n")
    spaced = deep("# c\ndef f( a, ):  # d\n\n  if(a):\n    return ((a [ 1 ]),\n - b,);")
    assert len({plain, spaced}) == 1 and plain.normal_node.deep_equals(spaced.normal_node)
    assert len({deep(text) for text in ("(a + b) * c", "a + b * c", "a[1]", "a[1,]")}) == 4
    assert to_source(cst_utils.to_stmt(cst_utils.make_assign(*map(expression, "ab")))) == "a = b\n"


def test_inserting_statements():
    class Announce(cst_utils.InsertStatementsVisitor):
        def visit_Call(self, node):
            self.insert_statements_before_current([cst.parse_statement("before")])

        def leave_Assign(self, original_node, updated_node):
            self.insert_statements_after_current([cst.parse_statement("after")])
            return updated_node

        def leave_Pass(self, original_node, updated_node):
            return cst.RemoveFromParent()

    tree = parse("x\n# why\nf()\nfor i in x:\n    if i:\n        pass\nif a: b = 1\nelif g(): c\n")
    assert Announce(CodemodContext()).transform_module(tree).code == (
        "x\n# why\nbefore\nf()\nif a:\n    b = 1\n    after\nelse:\n    before\n    if g(): c\n"
    )


def test_macros_as_functions_of_a_tree():
    env = {"ast_tools": ast_tools, "inline": ast_tools.inline, "n": 2, "things": [object()]}
    text = "\ndef f():\n    for i in ast_tools.macros.unroll({}):\n        print(i + 1)\n"
    wanted = "\ndef f():\n    print(0 + 1)\n    print(1 + 1)\n"
    tree = parse(text.format("range(n)"))
    assert unroll_for_loops(tree, env).code == tree.visit(Unroller(env)).code == wanted
    assert inline_ifs(parse("if inline(n > 2):\n    a\nelse:\n    b\n"), env).code == "b\n"
    with pytest.raises(ast_tools.UnsupportedError, match="as a constant"):
        unroll_for_loops(parse(text.format("things")), env)


def test_replacers():
    tree = replace_symbols(parse("f(x, x=x * 2).x"), {"x": expression("a + x")})
    assert tree.code == "f(a + x, x=(a + x) * 2).x"
    assert to_source(transformers.Renamer({"x": "y"}).visit(ast.parse("x = x.x"))) == "y = y.x\n"

    class ByStructure(transformers.NodeReplacer):
        _get_key = cst_utils.DeepNode

    (replacer := ByStructure()).add_replacement(expression("a+b"), expression("c"))
    assert parse("f(a + b, b + a)").visit(replacer).code == "f(c, b + a)"


def test_normalizers():
    tree = parse("if a: b; c  # d\n# e\nelif f: g\nh; i\n")
    assert tree.visit(normalizers.ElifToElse()).code == (
        "if a: b; c  # d\n# e\nelse:\n    if f: g\nh; i\n"
    )
    assert tree.visit(normalizers.NormalizeBlocks()).code == (
        "if a:\n    b; c  # d\n# e\nelif f:\n    g\nh; i\n"
    )
    assert tree.visit(normalizers.NormalizeLines()).code == (
        "if a:\n    b\n    c  # d\n# e\nelif f: g\nh\ni\n"
    )


def test_tracking():
    class Upper(node_tracker.NodeTrackingMatcherTransformer):
        @m.leave(m.Name())
        def upper(self, original_node, updated_node):
            return cst.Name(updated_node.value.upper())

    first, second = node_tracker.with_tracking(normalizers.NormalizeLines)(), Upper()
    tree = parse("a; b\n")
    last = tree.visit(first).visit(second)
    assert last.code == "A\nB\n" and len(first.node_tracking_table[tree.body[0]]) == 2
    origins = second.trace_origins(first.node_tracking_table)
    assert origins[tree.body[0]] == set(last.body)
    assert origins.i[last.body[1].body[0].value] == {tree.body[0].body[1].value}


def test_metadata():
    text = "if a:\n  return 1\nelif b or c:\n  x\nelse:\n  if d: return 2\n  else: return 3\n"
    wrapper = MetadataWrapper(parse(text))
    returns = wrapper.resolve(metadata.AlwaysReturnsProvider)
    assert [returns[node] for node in m.findall(wrapper.module, m.If())] == [False, False, True]
    (last,) = m.findall(wrapper.module, m.Integer("3"))
    for provider, wanted in {
        metadata.ConditionProvider: ["not a", "not (b or c)", "not d"],
        metadata.IncrementalConditionProvider: ["not (b or c)"],
    }.items():
        tests = wrapper.resolve(provider)
        assert list(map(wrapper.module.code_for_node, tests[last])) == wanted
        assert tests[wrapper.module.body[0].test] == ()


@pytest.mark.parametrize(
    "pattern, text, holes",
    [
        ("{x:Name} = {y}", "a = b + 1", {"x": "a", "y": "b + 1"}),
        ("{x:Name} = {y}", "a.b = 1", None),
        ("{x} = {x} + 1", "a[i] = a[i] + 1", {"x": "a[i]"}),
        ("{x} = {x} + 1", "a = b + 1", None),
        ("{x} + 1", "a + 1.0", None),
        ("if {c}:\n    {s:Return}", "if a:\n    return b", {"c": "a", "s": "return b"}),
        ("if {c}:\n    {s}", "if a:\n    b\n    c", None),
        ("f('{x}', {k: v})", "f('{x}', {k: v})", {}),
        ("return {x}", "return", None),
    ],
)
def test_patterns(pattern, text, holes):
    found = ast_match(ASTPattern(pattern), ast.parse(text).body[0])
    assert (found and {name: ast.unparse(node) for name, node in found.items()}) == holes


def test_mistaken_patterns():
    with pytest.raises(ValueError, match="no node type Nome"):
        ASTPattern("{x:Nome}")
    with pytest.raises(TypeError, match="`ast` nodes"):
        ast_match("{x}", expression("a"))


def test_immutable_trees():
    text = inspect.getsource(frozen)
    tree, twin = ast.parse(text), frozen.parse(text)
    assert len({twin, frozen.immutable(tree), pickle.loads(pickle.dumps(twin))}) == 1
    assert ast.dump(frozen.mutable(twin), include_attributes=True) == ast.dump(tree, True, True)
    for node, other in zip(ast.walk(tree), frozen.walk(twin), strict=True):
        assert isinstance(node, type(other)) and not isinstance(other, ast.AST)
    assert not isinstance(tree, frozen.expr) and frozen.parse("1") != frozen.parse("True")
    assert frozen.Tuple([], frozen.Load()) == frozen.parse("()", mode="eval").body
    with pytest.raises(AttributeError):
        twin.body = ()

    class Twice(frozen.NodeTransformer):
        def visit_Expr(self, node):
            return [node, node]

        def visit_Pass(self, node):
            return None

    before = frozen.parse("a; pass")
    assert Twice().visit(before) == frozen.parse("a; a") and before == frozen.parse("a; pass")


def test_bimap():
    pairs = BiMap()
    inverse = pairs.i
    pairs["a"], pairs["a"], inverse[2] = 1, 2, "b"
    assert pairs == {"a": {1, 2}, "b": {2}} == BiMap(pairs) and inverse.i is pairs
    del pairs["a"]
    assert inverse == {2: frozenset("b")} and 1 not in inverse
