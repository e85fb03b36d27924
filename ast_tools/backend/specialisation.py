"""A specialisation is a kernel rewritten for one set of argument types.

It holds the text of the rewritten module, and executes and compiles that module on demand.
"""

from __future__ import annotations

import ast
import dataclasses
import inspect
import io
import linecache
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ast_tools import runtime
from ast_tools.backend.checks import insert_checks
from ast_tools.backend.header import format_header
from ast_tools.backend.lazy import lazy
from ast_tools.backend.linker import LINKER, Linker, wrap_for_cpython
from ast_tools.backend.oracle import NumbaOracle, plain_type
from ast_tools.backend.reachability import outer_values
from ast_tools.backend.settings import Recipe
from ast_tools.compiler.emit.rewritten import Rewritten
from ast_tools.compiler.frontend.source.capture import Captured, capture
from ast_tools.compiler.options import Options
from ast_tools.host.environment import VERIFYING
from ast_tools.numba_api import internals, pipelines
from ast_tools.numba_api.internals import Arguments

if TYPE_CHECKING:
    from ast_tools.compiler import ir


class Specialisation:
    """The constructor rewrites the function. Only `result` and `traced_llvm` compile it.

    `arguments` are Numba's types, and `types` are the same as plain data. Without them, the rewrite
    goes as far as it can. `is_reference` leaves out every step that lacks `run="must"`. For a
    recursive call with other types, `on_recursion` gives a compile result, or None to use `source`.
    """

    def __init__(
        self,
        recipe: Recipe,
        options: Options,
        arguments: Arguments | None,
        *,
        is_reference: bool = False,
        is_interpreted: bool = False,
        on_recursion: Callable[[Specialisation, Arguments], Any] = lambda caller, arguments: None,
    ) -> None:
        self._recipe, self.options, self.arguments = recipe, options, arguments
        self._is_reference, self.is_interpreted = is_reference, is_interpreted
        self._on_recursion = on_recursion
        self.steps = () if is_reference else recipe._steps
        self.types = None if arguments is None else tuple(map(plain_type, arguments))
        self._declared = dict(recipe._settings.declared)
        self._oracle = NumbaOracle(options, recipe, self._declared)
        self._keep_alive: list[object] = []  # the values that `source` gets from `captured(...)`
        self.seconds = 0.0  # the time that the rewrite took
        self.captured, self.rewritten = self._rewrite()
        self.source: str = self._format_header() + self.rewritten.body.rstrip("\n") + "\n"

    def _rewrite(self) -> tuple[Captured, Rewritten]:
        from ast_tools.compiler import pipeline

        start, captured = time.perf_counter(), capture(self._recipe.py_func)
        oracle = None if self.types is None else self._oracle
        if self._is_reference:
            steps = self._recipe._steps
            rewritten = pipeline.reference(captured, self.options, oracle, self.types, steps)
        else:
            rewritten = pipeline.rewrite(captured, self.steps, self.options, oracle, self.types)
        self.seconds = time.perf_counter() - start
        return captured, self._rename_shadowing_entry(rewritten)

    def _rename_shadowing_entry(self, rewritten: Rewritten) -> Rewritten:
        """Rename the entry if its body reads a global of the same name, as a method's may."""
        outer = outer_values(self._recipe.py_func).get(rewritten.entry, self._recipe)
        if outer is self._recipe:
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
            bindings={rewritten.entry: outer, **rewritten.bindings},
            taken=rewritten.taken | {name},
        )

    def _format_header(self) -> str:
        from ast_tools.compiler.pipeline import format_steps

        rewritten, name = self.rewritten, self._recipe.py_func.__code__.co_name
        summary = f"`{name}`, with its macros expanded."
        if self._is_reference:
            summary = f"`{name}`, untransformed."
        elif self.steps:
            summary = f"`{name}`, rewritten by {', then '.join(format_steps(self.steps))}."
        bindings = dict(rewritten.bindings)
        bindings.pop(rewritten.entry, None)  # That is the kernel itself, which the module defines.
        decorator, taken, options = rewritten.decorator, rewritten.taken, self.options
        return format_header(summary, name, bindings, decorator, options, taken, self._keep_alive)

    @property
    def analysed(self) -> Specialisation | None:
        """The specialisation whose `source` is the code that runs, if there is one."""
        return self

    @property
    def stated_math(self) -> str | None:
        return self._recipe._settings.math

    def vary(self, steps: Sequence[Any], **options: Any) -> Specialisation:
        """Return the rewrite that other steps and options would give. It is only to be read."""
        recipe = Recipe(self._recipe.py_func, steps, self._recipe._settings)
        return Specialisation(recipe, dataclasses.replace(self.options, **options), self.arguments)

    def build_ir(self, plain: bool = False) -> ir.Function:
        """Return the IR after the steps and before lowering or, if `plain`, before the steps."""
        from ast_tools.compiler import pipeline
        from ast_tools.compiler.frontend.reading import Reader

        steps, types = () if plain else self.steps, self.types
        with internals.compiling():
            if types is not None and not steps:  # With no steps, the pipeline would skip typing.
                return Reader(self._oracle, self.options).read_normalized(self.captured, types)
            return pipeline.apply_steps(self.captured, steps, self.options, self._oracle, types)

    @lazy
    def origins(self) -> tuple[int, ...]:
        """The user's line that each line of `source` came from."""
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

    @lazy
    def function(self) -> Callable[..., Any]:
        """The module's entry as a function for CPython, with the user's defaults."""
        namespace: dict[str, Any] = {LINKER: lambda each: wrap_for_cpython(each, self.options)}
        exec(compile(self.source, self.filename, "exec", dont_inherit=True), namespace)
        entry, original = inspect.unwrap(namespace[self.rewritten.entry]), self.captured.function
        entry.__defaults__, entry.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
        return namespace[self.rewritten.entry]

    def result(self) -> Any:
        """Compile the module's entry, once, and return Numba's compile result."""
        with internals.compiling():
            return self._compile(self._namespace[self.rewritten.entry])

    @lazy
    def traced_llvm(self) -> str:
        """Optimized LLVM IR, from a second compilation that marks instructions with their lines."""
        with internals.compiling(), internals.suppress_warnings():
            namespace = self._link(ast.parse(self.source), self.filename)
            for definition in ast.parse(self.rewritten.body).body:
                pipelines.enable_line_tables(namespace[getattr(definition, "name", "")])
            return self._compile(namespace[self.rewritten.entry]).library.get_llvm_str()

    def _compile(self, entry: Any) -> Any:
        arguments = self.arguments
        if arguments is None:
            raise TypeError("a kernel is compiled for the types of its arguments: pass some")
        stated = (s for s in self._recipe._settings.signatures if s.args == arguments)
        entry.compile(next(stated, arguments))
        return entry.overloads[arguments]

    @lazy
    def _namespace(self) -> dict[str, Any]:
        """The executed module. Its nodes have the user's lines, for Numba's errors to show."""
        module = ast.parse(self.source)
        node: Any
        for node in ast.walk(module):
            if hasattr(node, "lineno"):
                node.lineno = node.end_lineno = line = self.origins[node.lineno - 1]
                text = "".join(self.captured.lines[line - 1 : line]).encode()
                node.col_offset, node.end_col_offset = len(text) - len(text.lstrip()), len(text)
        return self._link(insert_checks(module) if VERIFYING else module, self.captured.filename)

    def _link(self, module: ast.Module, filename: str) -> dict[str, Any]:
        """Execute the module, turning its functions into dispatchers, and return its namespace."""
        internals.load_extensions()
        runtime.prepare()
        helpers, entry = self._oracle.helpers(), self.rewritten.entry
        original = self.captured.function
        if outer_values(original).get(entry) is self._recipe:
            helpers.is_recursive = True
        linker = Linker(
            helpers, entry, self.rewritten.remaining_locals(self._declared), original.__qualname__
        )
        namespace: dict[str, Any] = {LINKER: linker, "__name__": original.__module__}
        exec(compile(module, filename, "exec", dont_inherit=True), namespace)
        helpers.self_reference.dispatcher = namespace[entry]
        namespace[entry].redirect = self._redirect
        return namespace

    def _redirect(self, arguments: Arguments) -> Any:
        return None if arguments == self.arguments else self._on_recursion(self, arguments)
