import gc
import importlib.util
import itertools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["AST_TOOLS_VERIFY"] = "1"  # after every stage, in child processes too

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# Numba keeps all that it compiles, so the usual collections scan a heap that only grows.
gc.set_threshold(100_000, 20, 100)

ROOT = Path(__file__).parent.parent
_serial = itertools.count()

# These tests check what rewritten code means, which does not depend on LLVM's optimizations.
_MEANING = """
    compiler/frontend compiler/lowering compiler/normalize compiler/transforms distributed ops
    passes released report/test_notebooks.py test_docs.py
""".split()


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        is_listed = any(item.path.is_relative_to(ROOT / "tests" / path) for path in _MEANING)
        if is_listed and not item.get_closest_marker("optimized"):
            item.add_marker("unoptimized")


def pytest_ignore_collect(collection_path, config):
    """Some files take seconds to import, so a quick run opens only those that have quick tests."""
    if config.option.markexpr == "quick" and collection_path.match("test_*.py"):
        return "mark.quick" not in collection_path.read_text(encoding="utf-8") or None
    return None


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AST_TOOLS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def load_module(tmp_path, monkeypatch):
    """Write text (dedented) or bytes to a file, and import it."""

    def load(content, name=None):
        name = name or f"sample_{next(_serial)}"
        path = tmp_path / f"{name}.py"
        path.write_bytes(textwrap.dedent(content).encode() if isinstance(content, str) else content)
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        return module

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return load


@pytest.fixture
def run_script(tmp_path):
    """Run text as `__main__` in a new process, with extra environment, and give what it prints."""

    def run(text, *arguments, **environment):
        path = tmp_path / "script.py"
        if not path.exists() or path.read_text() != textwrap.dedent(text):  # Numba checks its time
            path.write_text(textwrap.dedent(text))
        search = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        done = subprocess.run(
            [sys.executable, "-B", path, *arguments],
            env={**os.environ, "PYTHONPATH": search, **environment},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
