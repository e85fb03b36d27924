"""This module is the command line: `python -m ast_tools run|show|diff|explain|compare|cache`."""

from __future__ import annotations

import argparse
import collections
import functools
import importlib.machinery
import importlib.util
import json
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import ast_tools
from ast_tools.errors import TransformError

_PROGRAM = "python -m ast_tools"
_COMMANDS = {
    "show": "print the rewritten module",
    "diff": "print the function before and after its rewrite",
    "explain": "say what each step did, and why it is safe",
    "compare": "check the answer, and time it against njit and CPython",
}


class _UsageError(Exception):
    """A one-line error: a mistake in the command, or an exception from the user's code."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _UsageError(message)


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=_PROGRAM, description="Run a program, or inspect one of its kernels.")
    parser.add_argument("--version", action="version", version=f"ast_tools {ast_tools.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "run a program as python would, with Numba's decorators replaced"
    usage = "%(prog)s [--compare] [--json FILE] (SCRIPT | -m MODULE) [ARGS ...]"
    run = commands.add_parser(
        "run", help=summary, usage=usage, prog=f"{_PROGRAM} run", allow_abbrev=False
    )
    run.add_argument(
        "--compare", action="store_true", help="at exit, check and time each kernel against Numba"
    )
    run.add_argument("--json", metavar="FILE", help="compare, and also write the table as JSON")
    run.add_argument("-m", dest="is_module", action="store_true", help="run a module, not a script")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("target", metavar="FILE:KERNEL")
        command.add_argument(
            "--args",
            metavar="FUNCTION",
            required=name == "compare",
            help="a function in FILE that returns the arguments: a tuple, or a dict of keywords",
        )
        if name == "compare":
            command.add_argument(
                "--against",
                metavar="FUNCTION",
                action="append",
                default=[],
                help="a further contender in FILE; may be repeated",
            )
            command.add_argument("--json", action="store_true", help="print JSON, not a table")
    cache = commands.add_parser("cache", help="show or empty the disk cache")
    cache.add_argument("action", choices=("info", "clear"))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 on success, 1 for a refusal or a wrong answer, and 2 otherwise."""
    try:
        options = _parse(sys.argv[1:] if argv is None else argv)
        if options.command == "run":
            _run_program(options)
        status = _run_cache(options.action) if options.command == "cache" else _report(options)
        sys.stdout.flush()
        return status
    except _UsageError as error:
        print(f"{_PROGRAM}: {error}", file=sys.stderr)
        return 2
    except TransformError as refusal:
        print(f"{type(refusal).__name__}: {refusal}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # The reader closed the pipe, and Python flushes again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    """Hide a program's own arguments from `argparse`, which would drop or reject some of them."""
    end = 1 if argv and argv[0] == "run" else len(argv)
    while end < len(argv) and argv[end].startswith("-") and argv[end] != "--":
        end += 2 if argv[end] == "--json" else 1
    options = _build_parser().parse_args(argv[:end])
    options.program = argv[end:][1:] if "--" in argv[end : end + 1] else argv[end:]
    return options


def _run_program(options: argparse.Namespace) -> NoReturn:
    from ast_tools.launcher import run

    if not options.program:
        raise _UsageError("run needs a script, or -m and a module")
    target = options.program[0]
    if options.is_module and not (target.strip(".") and _is_importable(target.partition(".")[0])):
        raise _UsageError(f"there is no module {target}")
    if not options.is_module and not os.path.exists(target):
        raise _UsageError(f"there is no file {target}")
    if options.json is not None:
        _check_writable(Path(options.json))
    if not run.can_run():
        raise _UsageError("run does not work under -E, -I or -S: call ast_tools.install() instead")
    command = ["-m" if options.is_module else "--", *options.program]
    run.execute(command, options.compare or options.json is not None, options.json)


def _is_importable(name: str) -> bool:
    return name in sys.modules or bool(name and importlib.util.find_spec(name))


def _check_writable(path: Path) -> None:
    """Refuse now, and not after a long run."""
    if path.suffix == ".py":
        raise _UsageError(f"--json would overwrite {path}: name a file for the data after it")
    place = path if path.exists() else path.absolute().parent
    if path.is_dir() or not path.absolute().parent.is_dir() or not os.access(place, os.W_OK):
        raise _UsageError(f"cannot write {path}")


def _run_cache(action: str) -> int:
    from ast_tools.backend import cache

    folders = dict.fromkeys([cache.folder(), cache.folder_in(os.environ.get("NUMBA_CACHE_DIR"))])
    for folder in folders:
        if action == "clear":
            removed = _attempt(f"cannot empty {folder}", functools.partial(cache.clear, folder))
            print(f"removed {removed} {'entry' if removed == 1 else 'entries'} from {folder}")
            continue
        info = cache.info(folder)
        print(f"folder:  {info.folder}\nentries: {info.entries}")
        print(f"size:    {info.size / 2**20:.1f} MiB of at most {info.limit / 2**20:.0f} MiB")
        by_file: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for title in cache.list_titles(folder):
            file, _, function = title.rpartition("\t")
            by_file[file][function] += 1
        for file, functions in by_file.items():
            print(f"\n{file.encode(errors='replace').decode()}")
            for function, count in sorted(functions.items()):
                print(f"  {function}" + (f", in {count} versions" if count > 1 else ""))
    if not cache.is_enabled():
        print("AST_TOOLS_CACHE is 0, so the cache is not in use")
    return 0


def _report(options: argparse.Namespace) -> int:
    file, _, name = options.target.rpartition(":")
    if not file or not name:
        raise _UsageError(f"expected FILE:KERNEL, as in blur.py:blur, not {options.target!r}")
    module = _load(Path(file))
    kernel = _find_member(module, name, "kernel")
    args, kwargs = _build_arguments(module, options.args) if options.args else ((), {})
    failure = f"cannot {options.command} `{name}`"
    if options.command != "compare":
        view = getattr(kernel, "source" if options.command == "show" else options.command)
        _show(_attempt(failure, lambda: view(*args, **kwargs)))
        if not options.args and kernel.explain()._awaits_types:
            hint = "some steps wait for the arguments' types: pass --args to apply them"
            print(f"{_PROGRAM}: {hint}", file=sys.stderr)
        return 0
    contenders = {name: kernel, **{x: _find_member(module, x, "function") for x in options.against}}
    result = _attempt(failure, lambda: ast_tools.compare(contenders, *args, **kwargs))
    if options.json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        _show(result)
    return 0 if result.agrees else 1


def _show(report: object) -> None:
    if sys.stdout.isatty():
        from rich.console import Console

        Console().print(report, soft_wrap=True)
    else:
        print(report)


def _load(path: Path) -> ModuleType:
    """Import the file as `python FILE` would find it, but not as `__main__`."""
    if not path.is_file():
        raise _UsageError(f"there is no file {path}")
    name = f"{path.stem}_file" if path.stem in sys.modules else path.stem
    loader = importlib.machinery.SourceFileLoader(name, str(path.absolute()))
    spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.absolute().parent))
    _attempt(f"cannot import {path}", lambda: loader.exec_module(module))
    return module


def _find_member(module: ModuleType, name: str, kind: str) -> Any:
    def is_kind(value: object) -> bool:
        return isinstance(value, ast_tools.Kernel) if kind == "kernel" else callable(value)

    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if is_kind(found):
        return found
    names = [
        other
        for other, value in vars(module).items()
        if is_kind(value)
        and (kind == "kernel" or getattr(value, "__module__", 0) == module.__name__)
    ]
    choice = f"its {kind}s are {', '.join(names)}" if names else "it has none"
    if callable(found):
        choice += f". `{name}` needs a decorator, such as @optimize"
    raise _UsageError(f"{Path(module.__file__ or '').name} has no {kind} `{name}`: {choice}")


def _build_arguments(module: ModuleType, name: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    result = _attempt(f"cannot call `{name}`", _find_member(module, name, "function"))
    if result is None:
        raise _UsageError(f"`{name}` returned None, and should return the kernel's arguments")
    if isinstance(result, dict):
        return (), result
    return result if isinstance(result, tuple) else (result,), {}


def _attempt(failure: str, action: Callable[[], Any]) -> Any:
    """Run `action`. Turn any error but a refusal into one line that names the user's code."""
    try:
        return action()
    except TransformError:
        raise
    except Exception as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        # Numba's first line only says which of its passes failed.
        text = next((line for line in lines if "Failed in nopython" not in line), "")
        raise _UsageError(f"{failure}: {type(error).__name__}: {text}{_location(error)}") from error


def _location(error: Exception) -> str:
    file, line = (getattr(getattr(error, "loc", None), part, None) for part in ("filename", "line"))
    for frame, number in traceback.walk_tb(error.__traceback__):
        if os.path.dirname(frame.f_code.co_filename) == sys.path[0]:
            file, line = frame.f_code.co_filename, number
    return f" ({Path(file).name}, line {line})" if file else ""


if __name__ == "__main__":
    sys.exit(main())
