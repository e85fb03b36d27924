"""Other versions of Numba, and machines that lack something."""

import ast
import importlib
import re
from pathlib import Path
from types import ModuleType

import numba
import pytest

import ast_tools
from ast_tools import numba_api
from ast_tools.numba_api import extending, names, support

PACKAGE = Path(ast_tools.__file__).parent
USES = """
    import numpy as np

    def shift(x):
        for i in range(len(x) // 2):
            x[2 * i] = x[2 * i + 1]

    def attempt(action):
        try:
            print(action())
        except ImportError as error:
            print(error)
"""


def private_imports(tree):
    """Each name that a file of `numba_api` imports from Numba's insides: a module, or a member."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("numba."):
            for alias in node.names:
                value = getattr(importlib.import_module(node.module), alias.name)
                is_module = isinstance(value, ModuleType)
                yield alias.asname or alias.name, f"{node.module}.{alias.name}", is_module


@pytest.mark.quick
def test_every_private_name_that_is_used_is_listed():
    used, shared = set(), {}
    for path in (PACKAGE / "numba_api").glob("*.py"):
        text = path.read_text()
        for local, full, is_module in private_imports(ast.parse(text)):
            if not is_module:
                used.add(full)
                continue
            used |= {f"{full}.{name}" for name in re.findall(rf"(?<![\w.]){local}\.(\w+)", text)}
            if local in extending.__all__:
                shared[local] = full
    for path in PACKAGE.rglob("*.py"):
        if "extending" not in (text := path.read_text()) and path.parent.name != "numba_api":
            continue
        for local, name in re.findall(rf"\b({'|'.join(shared)})\.(\w+)", text):
            used.add(f"{shared[local]}.{name}")
    listed = {f"{m}.{n.split('.')[0]}" for m, text in names.USED.items() for n in text.split()}
    assert "numba.core.cgutils.pack_array" in used
    assert used - listed == set(), "add these to ast_tools/numba_api/names.py"


@pytest.fixture
def pretend(monkeypatch):
    def version(text):
        monkeypatch.setattr(numba, "__version__", text)
        support.numba_problem.cache_clear()

    yield version
    support.numba_problem.cache_clear()


@pytest.mark.parametrize("version", ["0.63.0", "0.68.1", "0.69.0rc1", "1.0.0.dev0+12.gabc"])
def test_a_tested_version_or_a_newer_one_with_our_names_is_supported(pretend, version):
    pretend(version)
    assert numba_api.unsupported() is None


def test_an_old_version_is_refused(pretend):
    pretend("0.62.1")
    assert re.search(r"Numba 0\.63 to 0\.\d+, and Numba 0\.62\.1 is too", numba_api.unsupported())


def test_a_newer_version_without_an_attribute_of_dispatchers_is_refused(pretend, monkeypatch):
    pretend("0.99.0")
    monkeypatch.delattr(numba.core.dispatcher.Dispatcher, "_numba_type_")
    assert "_numba_type_" in numba_api.unsupported()


def test_a_newer_version_without_a_name_says_which_versions_work(run_script):
    script = """
    import numba.core.typing.arraydecl

    numba.__version__ = "0.99.0"
    del numba.core.typing.arraydecl.get_array_index_type
    import ast_tools.numba_api

    print(ast_tools.pack([1, 0, 1]).sum())
    print(ast_tools.numba_api.unsupported())
    attempt(lambda: ast_tools.tile_map(shift)(np.ones(4)))
    attempt(lambda: ast_tools.Signal)
    """
    total, reason, *errors = run_script(USES + script).splitlines()
    assert total == "2" and errors == [reason] * 2
    assert "0.63 to" in reason and "0.99.0 lacks" in reason and "get_array_index_type" in reason


def test_without_islpy_fork_or_posix_threads(run_script):
    script = """
    import os, sys
    import numba, logging, concurrent.futures.thread

    sys.modules["islpy"] = None
    del os.fork, os.register_at_fork
    import ast_tools
    from ast_tools import numba_api, passes
    from ast_tools.host import platforms

    @passes.apply_passes([passes.loop_unroll()])
    def six():
        total = 0
        for i in ast_tools.unroll(range(4)):
            total += i
        return total

    print(six(), ast_tools.pack([1, 0, 1]).sum())
    print(numba_api.unsupported())
    real, sys.platform = sys.platform, "win32"
    print(numba_api.unsupported())
    attempt(lambda: ast_tools.Signal)
    sys.platform = real
    attempt(lambda: ast_tools.tile_map(shift)(np.ones(4)))
    """
    values, no_islpy, windows, signal, kernel = run_script(USES + script).splitlines()
    assert values == "6 2"
    assert "pip install islpy" in no_islpy and kernel == no_islpy
    assert "Windows" in windows and signal == windows


def test_a_lazy_import_shows_its_cause(monkeypatch, tmp_path):
    (tmp_path / "broken.py").write_text("import os\nos.no_such_call()\n")
    monkeypatch.setattr(ast_tools, "__path__", [*ast_tools.__path__, str(tmp_path)])
    monkeypatch.setitem(ast_tools._HOME_OF, "Broken", "broken")
    with pytest.raises(ImportError, match="no_such_call"):
        from ast_tools import Broken  # noqa: F401
