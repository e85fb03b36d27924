"""This module writes a rewritten module's header: docstring, imports, constants and decorator."""

from __future__ import annotations

import json
import math
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType

import numpy as np

from ast_tools.backend import origins, registry
from ast_tools.compiler.options import Options, implied_math

_WIDTH = 100


def format_header(
    summary: str,
    function: str,
    bindings: Mapping[str, object],
    decorator: str,
    options: Options,
    taken: Iterable[str],
    keep_alive: list[object],
) -> str:
    """Return text that binds `bindings` and `decorator`, and no other name that is in `taken`.

    A value with no literal and no import is fetched by `captured(...)`, which works for as long as
    the caller keeps both the value and the list `keep_alive`.
    """
    imports = _Imports({*taken, *bindings, decorator})
    others = {name: value for name, value in bindings.items() if not imports.bind(name, value)}
    constants = []
    for name, value in sorted(others.items()):
        text = _format_literal(value, imports)
        if text is None or len(f"{name} = {text}") > _WIDTH:
            index = registry.register(function, name, value, keep_alive)
            where = [_quote(function), _quote(name)]
            if index:
                where.append(str(index))
            text = f"{imports.name('ast_tools.backend', 'captured')}({', '.join(where)})"
        constants.append(f"{name} = {text}")
    compiler = imports.name("ast_tools.backend", "compiler")
    definition = _format_bracketed(f"{decorator} = {compiler}(", _format_options(options))
    paragraphs = [_format_docstring(summary), *imports.groups(), "\n".join(constants), definition]
    return "\n\n".join(filter(None, paragraphs)) + "\n\n\n"


def _format_options(options: Options) -> list[str]:
    fastmath = str(options.fastmath)
    if not isinstance(options.fastmath, bool):
        fastmath = f"{{{', '.join(map(_quote, sorted(options.fastmath)))}}}"
    keywords = [
        f"fastmath={fastmath}",
        f"boundscheck={options.boundscheck}",
        f"error_model={_quote(options.error_model)}",
    ]
    if options.math != implied_math(options.fastmath):
        keywords.append(f"math={_quote(options.math)}")
    if options.backend != "numba":
        keywords.append(f"backend={_quote(options.backend)}")
    return keywords


def _format_docstring(summary: str) -> str:
    text = summary.replace("\\", "\\\\").replace('"""', r"\"\"\"")
    if len(text) + 6 <= _WIDTH and "\n" not in text:
        return f'"""{text}"""'
    return textwrap.fill(f'"""{text}', _WIDTH, break_long_words=False) + '\n"""'


def _format_bracketed(opening: str, items: Sequence[str]) -> str:
    line = f"{opening}{', '.join(items)})"
    if len(line) <= _WIDTH:
        return line
    return "\n".join([opening, *(f"    {item}," for item in items), ")"])


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(text)


def _format_literal(value: object, imports: _Imports) -> str | None:
    """Return a simple expression with exactly this value and type, or None if there is none."""
    if value is None or type(value) in (bool, bytes):
        return repr(value)
    if type(value) is int:
        return repr(value) if value.bit_length() < 256 else None
    if type(value) is str:
        return _quote(value)
    if type(value) is float:
        if math.isnan(value):
            return None  # `math.nan` would lose the sign and the payload.
        if math.isinf(value):
            return f"{'-' if value < 0 else ''}{imports.module(math)}.inf"
        return repr(value)
    if type(value) is complex and math.isfinite(value.real) and math.isfinite(value.imag):
        return f"{imports.name('builtins', 'complex')}({value.real!r}, {value.imag!r})"
    if type(value) is tuple and len(value) < _WIDTH // 3:
        members = [text for member in value if (text := _format_literal(member, imports))]
        if len(members) == len(value):
            return f"({members[0]},)" if len(members) == 1 else f"({', '.join(members)})"
    if isinstance(value, np.bool_ | np.integer | np.float32 | np.float64):
        if not isinstance(value, np.timedelta64) and np.isfinite(value):
            kind = "bool_" if isinstance(value, np.bool_) else value.dtype.name
            is_short_exact = kind == "float32" and type(value)(float(str(value))) == value
            return f"{imports.module(np)}.{kind}({str(value) if is_short_exact else value.item()})"
    return None


class _Imports:
    def __init__(self, taken: set[str]) -> None:
        self._taken = taken
        self._aliases: dict[tuple[str, str], list[str]] = {}  # by (module, member or "")

    def bind(self, alias: str, value: object) -> bool:
        """Import a value as `alias`, and return whether that was possible."""
        if isinstance(value, ModuleType):
            path = (value.__name__, "") if origins.is_importable(value) else None
        else:
            path = origins.import_path(value)
        if path is None or "." in path[1]:
            return False
        self._aliases.setdefault(path, []).append(alias)
        return True

    def module(self, module: ModuleType) -> str:
        return self.name(module.__name__, "", "np" if module is np else module.__name__)

    def name(self, module: str, member: str, alias: str = "") -> str:
        """Import something that the header itself needs, under an unused name, and return that."""
        if (module, member) not in self._aliases:
            alias = alias or member
            if module == "builtins" and alias not in self._taken:
                return alias
            while alias in self._taken:
                alias += "_"
            self._taken.add(alias)
            self._aliases[module, member] = [alias]
        return self._aliases[module, member][0]

    def groups(self) -> list[str]:
        """Return three blocks of imports: the standard library, other packages, and this one."""
        modules: list[tuple[str, str]] = []
        members: dict[str, list[str]] = {}
        for (module, member), aliases in sorted(self._aliases.items()):
            for alias in sorted(aliases):
                if member:
                    members.setdefault(module, []).append(_format_alias(member, alias))
                else:
                    modules.append((module, f"import {_format_alias(module, alias)}"))
        for module, names in members.items():
            line = f"from {module} import {', '.join(names)}"
            long = _format_bracketed(f"from {module} import (", names)
            modules.append((module, line if len(line) <= _WIDTH else long))
        groups: list[list[str]] = [[], [], []]
        for module, line in modules:
            package = module.partition(".")[0]
            rank = 0 if package in sys.stdlib_module_names else 2 if package == "ast_tools" else 1
            groups[rank].append(line)
        return ["\n".join(group) for group in groups]


def _format_alias(name: str, alias: str) -> str:
    return name if name == alias else f"{name} as {alias}"
