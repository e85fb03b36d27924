"""Subclasses of `apply_passes`, and import paths."""

import ast
import inspect

import libcst as cst
import pytest

from ast_tools import SymbolTable, exec_def_in_file, get_ast, to_source
from ast_tools.passes import Pass, apply_ast_passes, apply_passes, remove_asserts


def above(function):
    function.marks = [*getattr(function, "marks", ()), "above"]
    return function


def below(function):
    function.marks = ["below"]
    return function


def test_exec_gets_both_trees_and_gives_the_result():
    class texts(apply_passes):
        def exec(self, etree, stree, env, metadata):
            return to_source(etree), to_source(stree)

    decorator = texts([remove_asserts()])
    assert dict(decorator.env) == {}

    @list
    @decorator
    @below
    def both():
        assert both

    assert both == ["@below\ndef both():\n    pass\n", "@list\n@below\ndef both():\n    pass\n"]
    assert "assert" in to_source(decorator.i_tree) and "assert" not in to_source(decorator.f_tree)
    assert decorator.metadata == {}


def test_exec_can_run_the_tree_itself_or_hand_on_another(tmp_path):
    class own(apply_passes):
        def exec(self, etree, stree, env, metadata):
            return exec_def_in_file(etree, env, tmp_path, serialized_tree=stree)

    class other(apply_passes):
        def exec(self, etree, stree, env, metadata):
            changed = cst.parse_statement(to_source(etree).replace("1", "2"))
            return super().exec(changed, stree, env, metadata)

    for decorator, result in ((own, 1), (other, 2)):

        @above
        @decorator([])
        @below
        def function():
            return 1

        assert function() == result and function.marks == ["below", "above"]
        assert inspect.getsource(function) == "@above\n@below\ndef function():\n    return 1\n"


def test_every_hook_is_obeyed_in_order():
    log = []

    class Called(Pass):
        def rewrite(self, tree, env, metadata):
            tree.body[0].value.value += 1
            return tree, env, metadata

        def __call__(self, arguments):
            log.append("call")
            return super().__call__(arguments)

    class hooked(apply_ast_passes):
        def parse(self, fn):
            return ast.parse(to_source(get_ast(fn)).replace("1", "10")).body[0]

        def do_passes(self, *state):
            return super().do_passes(*super().do_passes(*state))

        def strip_decorators(self, tree, env, start, end):
            log.append((start, end))
            return super().strip_decorators(tree, env, start, end)

    decorator = hooked([Called()])

    @decorator
    def function():
        return 1

    assert function() == 12 and log == ["call", "call", (hooked, None), (hooked, hooked)]
    assert "return 10" in to_source(decorator.i_tree)


def test_a_pass_may_change_the_arguments_of_the_running_decorator():
    class Twos(Pass):
        def rewrite(self, tree, env, metadata):
            return cst.parse_statement(to_source(tree).replace("1", "2")), env, metadata

    @apply_passes([Twos()], debug=1)
    def function():
        return 1

    assert inspect.getsource(function) == "def function():\n    return 2\n"


@pytest.mark.parametrize("parse", [cst.parse_statement, lambda text: ast.parse(text).body[0]])
def test_strip_decorators_finds_other_decorators_by_value(parse):
    definition = "def function():\n    pass\n"
    tree = parse("@list\n@above\n@step()\n@first()\n@below\n" + definition)
    env = SymbolTable({"first": apply_ast_passes, "step": remove_asserts}, globals())
    for end, kept in ((above, "@list\n@below\n"), (None, "@below\n")):
        stripped = apply_passes.strip_decorators(tree, env, apply_ast_passes, end)
        assert to_source(stripped) == kept + definition


def test_passes_stay_callable_after_their_modules_are_imported_and_numba_is_not(run_script):
    script = """
        import importlib, sys
        import ast_tools.passes.debug
        from ast_tools import passes

        for name in "debug if_inline loop_unroll remove_asserts ssa bool_to_bit".split():
            own = getattr(importlib.import_module(f"ast_tools.passes.{name}"), name)
            assert isinstance(getattr(passes, name)(), own) and getattr(own, name) is own
        for name in "common cst_utils immutable_ast metadata pattern transformers visitors".split():
            exec(f"from ast_tools.{name} import *", {})

        @passes.apply_passes([passes.ssa(), passes.bool_to_bit(), passes.if_to_phi(max)])
        def f(x):
            return 1 if not x else 2

        print(f(0), {"numba", "llvmlite", "islpy"} & set(sys.modules))
    """
    assert run_script(script) == "2 set()"
