"""The command line: `python -m ast_tools show|diff|explain|compare FILE:KERNEL`, and `cache`."""

from __future__ import annotations

import argparse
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


class _Mistake(Exception):
    """Something to put right in the command or in the file, told in one line."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _Mistake(message)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=_PROGRAM, description="Read and measure a kernel's rewrite.")
    parser.add_argument("--version", action="version", version=f"ast_tools {ast_tools.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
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
    """The exit status is 1 for a refusal or a wrong answer, and 2 for a mistake."""
    try:
        options = _parser().parse_args(argv)
        status = _cache(options.action) if options.command == "cache" else _report(options)
        sys.stdout.flush()
        return status
    except _Mistake as mistake:
        print(f"{_PROGRAM}: {mistake}", file=sys.stderr)
        return 2
    except TransformError as refusal:
        print(f"{type(refusal).__name__}: {refusal}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # The reader has seen enough. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _cache(action: str) -> int:
    from ast_tools.backend import cache

    if action == "clear":
        removed = _attempt(f"cannot empty {cache.folder()}", cache.clear)
        print(f"removed {removed} {'entry' if removed == 1 else 'entries'} from {cache.folder()}")
    else:
        info = cache.info()
        print(f"folder:  {info.folder}\nentries: {info.entries}")
        print(f"size:    {info.size / 2**20:.1f} MiB of at most {info.limit / 2**20:.0f} MiB")
    return 0


def _report(options: argparse.Namespace) -> int:
    file, _, name = options.target.rpartition(":")
    if not file or not name:
        raise _Mistake(f"expected FILE:KERNEL, as in blur.py:blur, not {options.target!r}")
    module = _load(Path(file))
    kernel = _member(module, name, "kernel")
    args, kwargs = _arguments(module, options.args) if options.args else ((), {})
    failure = f"cannot {options.command} `{name}`"
    if options.command != "compare":
        view = getattr(kernel, "source" if options.command == "show" else options.command)
        text = _attempt(failure, lambda: view(*args, **kwargs))
        print(text)
        if not options.args and "once the types are known" in kernel.explain():
            hint = "some steps wait for the arguments' types: pass --args to apply them"
            print(f"{_PROGRAM}: {hint}", file=sys.stderr)
        return 0
    contenders = {name: kernel, **{x: _member(module, x, "function") for x in options.against}}
    result = _attempt(failure, lambda: ast_tools.compare(contenders, *args, **kwargs))
    shown = json.dumps(result.to_dict(), indent=2) if options.json else result
    print(shown)
    return 0 if result.agrees else 1


def _load(path: Path) -> ModuleType:
    """Import the file as `python FILE` would find it, but not as `__main__`."""
    if not path.is_file():
        raise _Mistake(f"there is no file {path}")
    name = f"{path.stem}_file" if path.stem in sys.modules else path.stem
    loader = importlib.machinery.SourceFileLoader(name, str(path.absolute()))
    spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.absolute().parent))
    _attempt(f"cannot import {path}", lambda: loader.exec_module(module))
    return module


def _member(module: ModuleType, name: str, kind: str) -> Any:
    def fits(value: object) -> bool:
        return isinstance(value, ast_tools.Kernel) if kind == "kernel" else callable(value)

    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if fits(found):
        return found
    names = [
        other
        for other, value in vars(module).items()
        if fits(value) and (kind == "kernel" or getattr(value, "__module__", 0) == module.__name__)
    ]
    choice = f"its {kind}s are {', '.join(names)}" if names else "it has none"
    choice += f". `{name}` needs a decorator, such as @optimize" * callable(found)
    raise _Mistake(f"{Path(module.__file__ or '').name} has no {kind} `{name}`: {choice}")


def _arguments(module: ModuleType, name: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    made = _attempt(f"cannot call `{name}`", _member(module, name, "function"))
    if made is None:
        raise _Mistake(f"`{name}` returned None, and should return the kernel's arguments")
    if isinstance(made, dict):
        return (), made
    return made if isinstance(made, tuple) else (made,), {}


def _attempt(failure: str, action: Callable[[], Any]) -> Any:
    """Tell any error but a refusal in one line, with its place in the user's code."""
    try:
        return action()
    except TransformError:
        raise
    except Exception as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        # Numba's first line only says which of its passes failed.
        text = next((line for line in lines if "Failed in nopython" not in line), "")
        raise _Mistake(f"{failure}: {type(error).__name__}: {text}{_place(error)}") from error


def _place(error: Exception) -> str:
    file, line = (getattr(getattr(error, "loc", None), part, None) for part in ("filename", "line"))
    for frame, number in traceback.walk_tb(error.__traceback__):
        if os.path.dirname(frame.f_code.co_filename) == sys.path[0]:
            file, line = frame.f_code.co_filename, number
    return f" ({Path(file).name}, line {line})" if file else ""


if __name__ == "__main__":
    sys.exit(main())
