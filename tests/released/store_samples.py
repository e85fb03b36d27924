"""Made the folder of each release. Run it only under that release's code, and only once:

git archive RELEASE | tar -x -C FOLDER && PYTHONPATH=FOLDER python store_samples.py RELEASE FOLDER
"""

import importlib
import inspect
import json
import linecache
import pickle
import pkgutil
import sys
from pathlib import Path
from types import ModuleType

import ast_tools

HERE = Path(__file__).parent
FIRST, SECOND = RELEASES = "52db6f2", "82ea14f"
PROGRAMS = {FIRST: ["released_programs"], SECOND: ["released_programs", "later_programs"]}
SAVED = {
    FIRST: "matmul masked logic common combined guarded doubled forked handed_on".split(),
    SECOND: """
        scanned drawn met distance crosswise in_order scratch inspected listed parallel
        left_to_numba
    """.split(),
}
MODULES = {
    FIRST: """
        backend combinators distributed macros ops packed passes random stack runtime.bits
        runtime.guards runtime.members runtime.scalars runtime.sync runtime.threads runtime.vectors
    """.split()
}
MODULES[SECOND] = (
    MODULES[FIRST]
    + """
    common cst_utils dropin immutable_ast metadata passes.util pattern runtime.claims transformers
    transformers.if_inliner transformers.loop_unroller transformers.node_replacer
    transformers.node_tracker transformers.normalizers transformers.renamer
    transformers.symbol_replacer utils visitors visitors.node_finder
""".split()
)
# What the manual shows and no `__all__` has.
SHOWN = {FIRST: [], SECOND: ["ast_tools.runtime:prepare"]}


def load_programs(stem):
    """Import under a bare file name, which is all that the pickles will then hold of a path."""
    name = f"{stem}.py"
    text = (HERE / name).read_text()
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    module = sys.modules[stem] = ModuleType(stem)
    exec(compile(text, name, "exec"), vars(module))
    return module


def parameters(value):
    """Each parameter's name and kind, and its default as text, or None for what has none."""
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[p.name, p.kind.name, *([] if p.default is p.empty else [_text(p)])] for p in found]


def _text(parameter):
    return getattr(parameter.default, "__name__", None) or repr(parameter.default)


def public_names(release):
    for name in SHOWN[release]:
        yield name, parameters(pkgutil.resolve_name(name))
    for module in ["ast_tools", *(f"ast_tools.{name}" for name in MODULES[release])]:
        for name in importlib.import_module(module).__all__:
            value = getattr(sys.modules[module], name)
            yield f"{module}:{name}", parameters(value)
            if isinstance(value, type) and module in ("ast_tools", "ast_tools.passes"):
                for member in dir(value):
                    if not member.startswith("_") and not hasattr(Exception, member):
                        yield f"{module}:{name}.{member}", parameters(getattr(value, member))


def hide_numbas_path():
    """Numba stores a function of its own by value when one dispatcher calls another."""
    module = importlib.import_module("numba.core.serialize")
    rebuild, module.__file__ = module._CustomPickled._rebuild.__func__, "serialize.py"
    rebuild.__code__ = rebuild.__code__.replace(co_filename=module.__file__)


def later_pickles(programs):
    hide_numbas_path()
    signal = ast_tools.Signal()
    signal.set(3)
    x = programs.values(300, 300)
    layout = "(n)->(n)"
    return {
        "jitted": {name: getattr(programs, name) for name in programs.JITTED},
        "gufuncs": [
            ast_tools.guvectorize(["(f8[:], f8[:])"], layout)(programs.running_sum),
            ast_tools.guvectorize(layout)(programs.running_sum),
        ],
        "tuned": ast_tools.tune(programs.to_tune, x, x.copy(), seconds=10),
        "plain_values": programs.plain_values(),
        "counters": (signal, ast_tools.Barrier(1)),
    }


def main(release, code):
    assert Path(ast_tools.__file__).resolve().parent.parent == Path(code).resolve()
    folder = HERE / release
    for part in ("saved", "stored"):
        (folder / part).mkdir(parents=True)  # which fails rather than replace a sample
    modules = [load_programs(stem) for stem in PROGRAMS[release]]
    kernels = {name: getattr(module, name) for module in modules for name in module.CASES}
    arrays = [packed for _, _, packed in modules[0].packed_samples()]
    pickles = {
        "kernels_by_reference": {n: k for n, k in kernels.items() if k.__qualname__ == n},
        # A new kernel is not what its name imports, so it is stored whole.
        "kernels_by_value": {name: ast_tools.jit(kernel) for name, kernel in kernels.items()},
        "packed_arrays": arrays,
    }
    if release != FIRST:
        pickles |= later_pickles(modules[1])
    for name, value in pickles.items():
        (folder / "stored" / f"{name}.pickle").write_bytes(pickle.dumps(value))
    lines = [array.copy().storage.tobytes().hex() + "\n" for array in arrays]
    (folder / "stored" / "packed_bytes.txt").write_text("".join(lines))
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in public_names(release)]
    (folder / "stored" / "public_names.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    last = modules[-1]
    cases = last.CASES | getattr(last, "JITTED", {})
    for name in SAVED[release]:
        text = str(getattr(last, name).source(*cases[name]()))
        (folder / "saved" / f"{name}.py").write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
