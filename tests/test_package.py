import configparser
import fnmatch
import inspect
from pathlib import Path

import pytest

import ast_tools

PACKAGE = Path(ast_tools.__file__).parent


def test_import_and_decoration_load_nothing_heavy(run_script):
    script = """
        import sys
        import ast_tools

        @ast_tools.tile_map(4)
        @ast_tools.unroll_by(2)
        def fill(x):
            for i in range(len(x)):
                x[i] = i

        print(sorted({"numba", "libcst", "islpy"} & set(sys.modules)))
    """
    assert run_script(script) == "[]"


@pytest.mark.parametrize("name", ast_tools.__all__)
def test_public_names_resolve_and_have_docstrings(name):
    assert getattr(ast_tools, name).__doc__.strip()
    assert name in dir(ast_tools)


def test_a_star_import_gives_the_public_names_and_no_module():
    names = {}
    exec("from ast_tools import *", names)
    assert {"njit", "Kernel", "to_module"} <= names.keys() and "Any" not in names
    assert not any(map(inspect.ismodule, names.values()))
    assert {"ops", "random"} <= set(dir(ast_tools))


def test_a_wheel_would_hold_every_file():
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parent.parent / "setup.cfg")
    patterns = ["*.py", *setup["options.package_data"]["*"].replace(",", " ").split()]
    for path in PACKAGE.rglob("[!.]*"):
        if path.is_file() and "__pycache__" not in path.parts:
            assert (path.parent / "__init__.py").exists(), path
            assert any(fnmatch.fnmatch(path.name, pattern) for pattern in patterns), path


@pytest.mark.parametrize("module", ["numba_api.extending", "runtime.lowering", "runtime.bits"])
def test_any_module_may_be_the_one_that_loads_numba(run_script, module):
    script = f"""
        from ast_tools import Packed
        import ast_tools.{module}
        import numba

        print(numba.typeof(Packed(2).zeros(3)))
    """
    assert run_script(script) == "packed(uint8, 2 bit, 1d, C)"
