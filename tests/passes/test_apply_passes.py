"""`apply_passes` on functions and classes: scopes, decorators, files and errors."""

import ast
import asyncio
import dataclasses
import enum
import functools
import inspect
import os
import pickle
import re
import sys
import traceback
import typing
from pathlib import Path

import libcst as cst
import pytest

import ast_tools
from ast_tools import SourceError, SymbolTable, UnsupportedError, inline, to_module, unroll
from ast_tools.passes import (
    Pass,
    apply_ast_passes,
    apply_cst_passes,
    apply_passes,
    debug,
    if_inline,
    loop_unroll,
    remove_asserts,
)

pytestmark = pytest.mark.quick


class Replace(Pass):
    """Replaces text, and adds names."""

    def __init__(self, old="111", new="222", **names):
        self.old, self.new, self.names = old, new, names

    def rewrite(self, tree, env, metadata):
        env.locals.update(self.names)
        head, mark, body = re.split(
            r"(?m)^(def |async def |class )", to_module(tree).code, maxsplit=1
        )
        return cst.parse_statement(head + mark + body.replace(self.old, self.new)), env, metadata


def wrapping(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return "wrapped", function(*args, **kwargs)

    return wrapper


def test_the_source_is_the_new_text_with_its_comments_and_layout():
    @apply_passes(
        [Replace()],
    )
    def function(x):  # beside
        """Lines of a string
        stay put."""
        # above

        return [x,
                111]  # fmt: skip
        # below

    assert function(1) == [1, 222]
    assert inspect.getsource(function) == (
        'def function(x):  # beside\n    """Lines of a string\n        stay put."""\n'
        "    # above\n\n    return [x,\n            222]  # fmt: skip\n    # below\n"
    )
    assert function.__qualname__.endswith("layout.<locals>.function")
    assert function.__module__ == __name__ and function.__doc__.startswith("Lines")
    assert apply_cst_passes is apply_passes


def test_a_traceback_shows_the_new_text_and_no_file_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    @apply_passes([Replace()], file_name="named.py")
    def function():
        raise ValueError(111)

    with pytest.raises(ValueError) as raised:
        function()
    assert traceback.extract_tb(raised.tb)[-1].line == "raise ValueError(222)"
    assert not os.listdir()


def test_path_writes_a_file_for_each_text(tmp_path):
    def function():
        return 111

    first, second = (
        apply_passes([Replace(new=new)], path=tmp_path / "out", file_name="f.py")(function)
        for new in "12"
    )
    assert (tmp_path / "out" / "f.py").read_text() == "def function():\n    return 1\n"
    assert Path(inspect.getfile(second)).read_text() == "def function():\n    return 2\n"
    assert (function(), first(), second()) == (111, 1, 2)


def test_defaults_annotations_and_inner_decorators_are_evaluated_once():
    log = []

    def logged(value):
        log.append(value)
        return value

    @apply_passes([Replace()])
    @logged
    def function(a: logged("note") = logged([]), *, b=logged(2), c=111):  # noqa: B008
        return a, b, c, 111

    assert function() == ([], 2, 222, 222) and function()[0] is log[0]
    last = [function, "note"] if sys.version_info >= (3, 14) else ["note", function]
    assert log == [[], 2, *last] and function.__annotations__ == {"a": "note"}


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_an_annotation_may_name_what_is_defined_later():
    @apply_passes([Replace()])
    def function(a: Later):  # noqa: F821
        return 111

    class Later:
        pass

    assert function(0) == 222 and typing.get_type_hints(function) == {"a": Later}


class Calling:
    def __init__(self, function):
        self.function = function

    def __call__(self, x):
        return self.function(x)


def without_wraps(function):
    return lambda x: function(x)


@pytest.mark.parametrize("inner", [functools.cache, Calling, without_wraps, wrapping])
def test_inner_decorators_hold_the_new_function(inner):
    count, calls = 3, []

    def counted(function):
        calls.append(function)
        return inner(function)

    @apply_passes([Replace()])
    @counted
    @apply_passes([loop_unroll()])
    @counted
    def function(x):
        for i in unroll(range(count)):
            x += i
        return x + 111

    assert "225" in str(function(0)) and len(calls) == 2


def test_stacked_decorators_leave_the_others_in_the_text():
    @wrapping
    @apply_ast_passes([remove_asserts()])
    @wrapping
    @apply_passes([Replace()])
    def function():
        assert not function
        return 111

    assert function() == ("wrapped", ("wrapped", 222))
    assert inspect.getsource(function) == "@wrapping\n@wrapping\ndef function():\n    return 222\n"


def test_it_can_be_wrapped_in_another_decorator():
    def twice(function):
        return apply_passes([Replace("222", "333")])(apply_passes([Replace()])(function))

    @twice
    def function():
        return 111

    assert function() == 333 and inspect.getsource(function) == "def function():\n    return 333\n"


def test_a_plain_call_leaves_a_wrapped_function_alone():
    @wrapping
    def function():
        return 111

    assert apply_passes([Replace()])(function)() == ("wrapped", 222)
    assert function() == ("wrapped", 111)
    with pytest.raises(TypeError, match="as a decorator"):
        apply_passes([Replace()])(functools.cache(function))


def test_closures_stay_shared():
    total = 0

    @apply_passes([Replace()])
    def add(depth):
        nonlocal total
        total += 111 + later
        return add(depth - 1) if depth else total

    later, total = 1, 1000
    assert add(1) == total == 1446


def test_later_globals_super_and_private_names(load_module):
    module = load_module("""
        from __future__ import annotations
        from ast_tools import unroll
        from ast_tools.passes import apply_passes, loop_unroll

        COUNT = 2

        class Base:
            def get(self):
                return 1

        class Child(Base):
            COUNT = 5
            __secret = 10

            @apply_passes([loop_unroll()])
            def get(self, __step: Unknown = 100):
                global calls
                for i in unroll(range(COUNT)):
                    calls += 1
                return super().get() + self.__secret + __step + LATER + Child.COUNT

            @apply_passes([loop_unroll()])
            @property
            def size(self):
                for i in unroll([7]):
                    return i

        LATER, calls = 1000, 0
    """)
    assert module.Child().get() == 1116 and module.calls == 2 and module.Child().size == 7
    assert "range" not in inspect.getsource(module.Child.get)


def test_generators_coroutines_and_match_pass_through():
    @apply_passes([Replace(), loop_unroll(), if_inline()])
    async def numbers(value):
        match value:
            case [first, *_]:
                for i in unroll(range(2)):
                    yield await asyncio.sleep(0, first + i + 111)

    async def collect():
        return [number async for number in numbers([1])]

    assert asyncio.run(collect()) == [223, 224] and inspect.isasyncgenfunction(numbers)


def test_names_from_a_pass_or_from_env_do_not_reach_the_module():
    @apply_passes([Replace("111", "given + added", added=1)], env=SymbolTable({}, {"given": 2}))
    def function():
        return 111

    assert function() == 3 and not {"given", "added"} & set(globals())


def test_hooks_metadata_and_added_decorators():
    class Hooked(apply_passes):
        def prologue(self, tree, env, metadata):
            env.locals["flag"] = True
            return tree, env, {"order": ["prologue"]}

        def epilogue(self, tree, env, metadata):
            metadata["order"].append(to_module(tree).code.splitlines()[-1].strip())
            added = cst.Decorator(cst.Name("wrapping"))
            return tree.with_changes(decorators=[*tree.decorators, added]), env, metadata

    flag = False

    @Hooked([if_inline()], metadata_attr="seen")
    def function():
        if ast_tools.macros.inline(flag):
            return 1
        else:
            return 2

    assert function() == ("wrapped", 1) and function.seen == {"order": ["prologue", "return 1"]}


def test_passes_over_the_standard_ast():
    class Negate(Pass):
        def rewrite(self, tree, env, metadata):
            tree.body[-1].value = ast.UnaryOp(ast.USub(), tree.body[-1].value)
            return tree, env, metadata

    @apply_ast_passes([loop_unroll(), Negate()])
    def function(x):
        for i in unroll((1, 2)):
            x *= i
        return x + 1

    assert inspect.getsource(function).endswith("    x *= 1\n    x *= 2\n    return -(x + 1)\n")
    assert function(3) == -7


def test_a_class_whose_methods_change_is_not_run_again():
    log, extra = [], 1

    class Base:
        def __init_subclass__(cls):
            log.append("subclass")

        def get(self):
            return 1

    @apply_passes([Replace()])
    @apply_passes([if_inline()])
    @dataclasses.dataclass
    class Box(Base):
        size: "typing.SupportsInt" = log.append("default") or 5

        def get(self):
            if inline(extra):
                return super().get() + self.__hidden()

        def __hidden(self):
            return 111

        @property
        def area(self):
            return 111

        @area.setter
        def area(self, value):
            self.size = value + 111

    box = Box()
    box.area = 1
    assert (box.get(), box.area, box.size, log) == (223, 222, 223, ["default", "subclass"])
    text = inspect.getsource(Box)
    assert text.startswith("@dataclasses.dataclass\nclass Box(Base):") and "111" not in text
    assert typing.get_type_hints(Box) == {"size": typing.SupportsInt}


def test_a_class_whose_outline_changes_is_defined_anew():
    wide = True

    @apply_passes([if_inline(), Replace()])
    @dataclasses.dataclass
    class Box:
        if inline(wide):
            size: int = 111

        @apply_passes([Replace("333", "444")])
        def get(self):
            return self.size, 333, wide, __class__

    @apply_passes([Replace()])
    class Colour(enum.Enum):
        RED = 111

    assert Box().get() == (222, 444, True, Box) and Colour.RED.value == 222
    assert inspect.getsource(Colour) == "class Colour(enum.Enum):\n    RED = 222\n"


def test_a_plain_call_makes_a_new_class(load_module):
    module = load_module("class Box:\n    def get(self):\n        return 111\n")
    assert (apply_passes([Replace()])(module.Box)().get(), module.Box().get()) == (222, 111)


def test_results_pickle_for_another_process_which_loads_no_numba(load_module, run_script, tmp_path):
    text = """
        from ast_tools import unroll, unroll_by
        from ast_tools.passes import apply_passes, loop_unroll

        @apply_passes([loop_unroll()])
        class Box:
            def get(self):
                for i in unroll([7]):
                    return i

        @apply_passes([loop_unroll()])
        def get(box):
            for i in unroll_by(range(5), 2):
                return box.get()
    """
    module = load_module(text, "boxes")
    script = """
        import pickle, sys
        box, get = pickle.loads(bytes.fromhex(sys.argv[1]))
        print(get(box), {"numba", "llvmlite", "islpy"} & set(sys.modules))
    """
    assert run_script(script, pickle.dumps((module.Box(), module.get)).hex()) == "7 set()"


def test_remove_asserts(load_module):
    module = load_module(
        "from ast_tools.passes import *\n@apply_passes([remove_asserts()])\ndef f(x):\n"
        "\t# kept\n\tassert x\n\ty = 1; assert x\n\tif y: assert x\n\tif y:\n\t\tassert x\n"
        "\treturn y\n"
    )
    assert inspect.getsource(module.f) == (
        "def f(x):\n\t# kept\n\ty = 1\n\tif y: pass\n\tif y:\n\t\tpass\n\treturn y\n"
    )


def test_debug(capsys, tmp_path):
    line, report = inspect.currentframe().f_lineno, tmp_path / "report"
    shown = debug(dump_src=True, dump_source_filename=True, dump_source_lines=True)
    filed = [debug(dump_ast=True, file=report), debug(dump_env=True, file=report, append=True)]

    @apply_passes([Replace(), shown, *filed], debug=True)
    def function():
        return 111

    printed = capsys.readouterr().out
    assert "    return 222\nEND SRC\n" in printed and f"FILENAME\n{__file__}\n" in printed
    assert f"{line + 6}:        return 111\nEND SOURCE_LINES" in printed
    assert "FunctionDef(" in report.read_text() and f"'line': {line}" in report.read_text()
    with pytest.raises(ValueError, match="debug=True"):
        apply_passes([shown])(function)


def test_symbol_table_and_to_module():
    table = ast_tools.stack.SymbolTable({"a": 1}, {"a": 2, "b": 3})
    assert dict(table) == {"a": 1, "b": 3} and len(table) == 2 and "c" not in table
    assert to_module(cst.parse_expression("a  + b")).code == "a  + b\n"


def test_mistakes_are_explained(load_module):
    class Forgetful(Pass):
        def rewrite(self, tree, env, metadata):
            return tree

    def function():
        return 111

    for passes in (function, [loop_unroll]):
        with pytest.raises(TypeError, match=r"\(\)"):
            apply_passes(passes)
    with pytest.raises(TypeError, match="Forgetful.rewrite must return"):
        apply_passes([Forgetful()])(function)
    with pytest.raises(TypeError, match="`def` or a `class`"):
        apply_passes([])(len)
    with pytest.raises(TypeError, match="below"):
        apply_passes([])(ast_tools.jit(function))
    with pytest.raises(UnsupportedError, match="invalid Python"):
        apply_passes([Replace("return 111", "break")])(function)
    exec("def hidden(): pass", scope := {})
    with pytest.raises(SourceError):
        apply_passes([])(scope["hidden"])
    with pytest.raises(UnsupportedError, match="too deeply"):
        apply_passes([])(load_module("def f(x):\n return x" + " + x" * 400).f)


def test_the_documented_pass_works(load_module, capsys):
    page = (Path(__file__).parents[2] / "docs" / "passes.md").read_text()
    example = re.search(
        r"## Write a pass.*?```python\n(.*?)```.*?```python no-run\n(.*?)```", page, re.S
    )
    load_module(example[1])
    assert capsys.readouterr().out.strip() == example[2].strip()
