"""One rewrite of a kernel for one set of argument types: its text, its module and its code."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import io
import linecache
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import FunctionType
from typing import TYPE_CHECKING, Any, Protocol

from ast_tools import runtime
from ast_tools.backend.checks import with_checks
from ast_tools.backend.header import header
from ast_tools.backend.lazy import lazy
from ast_tools.backend.linker import LINKER, Linker, interpreted
from ast_tools.backend.oracle import NumbaOracle, plain_type
from ast_tools.backend.recipe import Recipe
from ast_tools.backend.settings import Settings
from ast_tools.compiler.emit.rewritten import Rewritten
from ast_tools.compiler.frontend.source import bytecode
from ast_tools.compiler.frontend.source.capture import capture
from ast_tools.compiler.options import Options
from ast_tools.host.environment import VERIFYING
from ast_tools.numba_api import internals

if TYPE_CHECKING:
    from ast_tools.compiler import ir


class Program(Protocol):
    """What a specialisation needs of the program that it belongs to."""

    kernel: Recipe
    function: FunctionType
    steps: tuple[Any, ...]
    settings: Settings
    options: Options
    is_reference: bool
    is_interpreted: bool

    def specialise(self, arguments: internals.Arguments) -> Specialisation: ...

    def working_on(self, arguments: internals.Arguments) -> AbstractContextManager[None]: ...


class Specialisation:
    """Making one rewrites the function. Nothing is compiled until `result` or `llvm` is asked for.

    `arguments` are Numba's types, and `types` the same as plain data. Both may be None.
    """

    def __init__(
        self, program: Program, arguments: internals.Arguments | None, returns: Any = None
    ) -> None:
        from ast_tools.compiler import pipeline

        start = time.perf_counter()
        self._program, self._returns = program, returns
        self.arguments, self.options = arguments, program.options
        self.is_interpreted = program.is_interpreted
        self.types = None if arguments is None else tuple(map(plain_type, arguments))
        self.captured = capture(program.function)
        self._declared = dict(program.settings.declared)
        self._oracle = NumbaOracle(self.options, program.kernel, self._declared)
        oracle = None if arguments is None else self._oracle
        if program.is_reference:
            rewritten = pipeline.reference(
                self.captured, self.options, oracle, self.types, program.kernel._steps
            )
        else:
            steps = program.steps
            rewritten = pipeline.rewrite(self.captured, steps, self.options, oracle, self.types)
        self._held: list[object] = []  # what `captured` gives to the text, while this lives
        self.rewritten: Rewritten = self._unshadowed(rewritten)
        self.source: str = self._header() + self.rewritten.body.rstrip("\n") + "\n"
        self.seconds = time.perf_counter() - start

    @property
    def namespace(self) -> dict[str, Any]:
        """The executed module, whose functions are dispatchers or, for CPython, plain."""
        return self._interpreted if self.is_interpreted else self._native

    @property
    def function(self) -> Callable[..., Any]:
        """The entry, for CPython. It takes every argument."""
        return self._interpreted[self.rewritten.entry]

    def result(self) -> Any:
        """Compile the entry, and give Numba's record of it."""
        with internals.compiling():
            entry = self._native[self.rewritten.entry]
            if self.arguments not in entry.overloads:
                self._compile(entry, self.arguments)
            return entry.overloads[self.arguments]

    def llvm(self) -> str:
        """The optimised LLVM IR of the entry and of all that it calls."""
        return self.result().library.get_llvm_str()

    @lazy
    def traced_llvm(self) -> str:
        """Like `llvm`, from a second compilation that keeps each instruction's line of `source`."""
        with internals.compiling(), internals.keeping_lines() as keep:
            namespace = self._linked(ast.parse(self.source), self.filename)
            for definition in ast.parse(self.rewritten.body).body:
                keep(namespace[getattr(definition, "name", "")])
            entry = namespace[self.rewritten.entry]
            self._compile(entry, self.arguments)
            return entry.overloads[self.arguments].library.get_llvm_str()

    @property
    def steps(self) -> tuple[Any, ...]:
        return self._program.steps

    def stepped(self, plain: bool = False) -> ir.Function:
        """The IR after the steps, with its marks not yet expanded; if `plain`, before them."""
        from ast_tools.compiler import pipeline
        from ast_tools.compiler.frontend.reading import Reader

        steps, types = () if plain else self.steps, self.types
        with internals.compiling():
            if types is not None and not steps:  # The pipeline would not need their types.
                return Reader(self._oracle, self.options).typed(self.captured, types)
            return pipeline.stepped(self.captured, steps, self.options, self._oracle, types)

    @lazy
    def origins(self) -> tuple[int, ...]:
        """For each line of `source`, the user's line that it came from."""
        above = self.source.count("\n") - self.rewritten.body.rstrip("\n").count("\n") - 1
        return (self.captured.function.__code__.co_firstlineno,) * above + self.rewritten.origins

    @lazy
    def filename(self) -> str:
        """A name under which `pdb` and tracebacks find the lines of `source`."""
        lines = io.StringIO(self.source).readlines()
        filename, count = f"<rewritten {self.rewritten.entry}>", 1
        while linecache.getlines(filename) not in ([], lines):
            count += 1
            filename = f"<rewritten {self.rewritten.entry} {count}>"
        linecache.cache[filename] = (len(self.source), None, lines, filename)
        return filename

    def assembly(self) -> str:
        """The machine code of the entry and of all that it calls."""
        return self.result().library.get_asm_str()

    def _compile(self, entry: Any, arguments: Any) -> None:
        if arguments is None:
            raise TypeError("a kernel is compiled for the types of its arguments: pass some")
        with self._program.working_on(arguments):
            entry.compile(arguments if self._returns is None else self._returns(*arguments))

    def _provide(self, arguments: internals.Arguments, returns: Any) -> Any:
        """A recursive call with other types needs a proof of its own, and may get other text."""
        if arguments == self.arguments:
            return None
        other = self._program.specialise(arguments)
        return None if other.source == self.source else other.result()

    @lazy
    def _native(self) -> dict[str, Any]:
        module = self._at_users_lines()
        return self._linked(with_checks(module) if VERIFYING else module, self.captured.filename)

    def _linked(self, module: ast.Module, filename: str) -> dict[str, Any]:
        with internals.compiling():
            internals.load_extensions()
            runtime.prepare()
            helpers, entry = self._oracle.helpers(), self.rewritten.entry
            if self._calls_itself():
                helpers.note_recursion()
            original = self.captured.function
            declared = self.rewritten.undeclared(self._declared)
            linker = Linker(helpers, entry, declared, original.__qualname__)
            namespace = {LINKER: linker, "__name__": original.__module__}
            exec(compile(module, filename, "exec", dont_inherit=True), namespace)
            dispatcher: Any = namespace[entry]
            helpers.itself.dispatcher, dispatcher.provide = dispatcher, self._provide
            return namespace

    @lazy
    def _interpreted(self) -> dict[str, Any]:
        namespace: dict[str, Any] = {LINKER: lambda function: interpreted(function, self.options)}
        exec(compile(self.source, self.filename, "exec", dont_inherit=True), namespace)
        entry, original = inspect.unwrap(namespace[self.rewritten.entry]), self.captured.function
        entry.__defaults__, entry.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
        return namespace

    def _at_users_lines(self) -> ast.Module:
        module = ast.parse(self.source)
        node: Any
        for node in ast.walk(module):
            if hasattr(node, "lineno"):
                node.lineno = node.end_lineno = line = self.origins[node.lineno - 1]
                text = "".join(self.captured.lines[line - 1 : line]).encode()
                node.col_offset, node.end_col_offset = len(text) - len(text.lstrip()), len(text)
        return module

    def _header(self) -> str:
        rewritten, name = self.rewritten, self.captured.function.__code__.co_name
        summary = f"`{name}`, with its macros expanded."
        if self._program.is_reference:
            summary = f"`{name}`, untransformed."
        elif self._program.steps:
            from ast_tools.compiler.pipeline import spelt

            summary = f"`{name}`, rewritten by {', then '.join(spelt(self._program.steps))}."
        bindings = dict(rewritten.bindings)
        bindings.pop(rewritten.entry, None)  # the kernel itself, which the module defines
        decorator, taken = rewritten.decorator, rewritten.taken
        return header(summary, name, bindings, decorator, self.options, taken, self._held)

    def _outer(self, name: str) -> list[object]:
        """The value, if any, that the user's function reads under this name."""
        code = self.captured.function.__code__
        try:
            is_read = name in code.co_freevars or name in bytecode.global_reads(code)
            return [self.captured.lookup(name)] if is_read else []
        except KeyError:
            return []

    def _calls_itself(self) -> bool:
        return any(value is self._program.kernel for value in self._outer(self.rewritten.entry))

    def _unshadowed(self, rewritten: Rewritten) -> Rewritten:
        """Rename the entry if its name means something else in its body, as a method's can."""
        outer = self._outer(rewritten.entry)
        if not outer or outer[0] is self._program.kernel:
            return rewritten
        name = f"{rewritten.entry}_kernel"
        while name in rewritten.taken:
            name += "_"
        *_, definition = ast.parse(rewritten.body).body
        lines = rewritten.body.split("\n")
        at = definition.lineno - 1
        lines[at] = lines[at].replace(f"def {rewritten.entry}", f"def {name}", 1)
        return dataclasses.replace(
            rewritten,
            body="\n".join(lines),
            entry=name,
            bindings={rewritten.entry: outer[0], **rewritten.bindings},
            taken=rewritten.taken | {name},
        )
