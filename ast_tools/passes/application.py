"""This module turns the tree that the passes return into the result of one `apply_passes` call."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ast_tools.compiler.frontend.source import texts
from ast_tools.errors import UnsupportedError
from ast_tools.passes import classes, definitions, diagnostics, files, trees, wrappers
from ast_tools.passes.base import Metadata
from ast_tools.passes.builder import Builder, Function, is_same_code
from ast_tools.passes.definitions import Definition, Source
from ast_tools.stack import SymbolTable


@dataclass(frozen=True)
class Application:
    """One application of `apply_passes` to a function or class."""

    given: Any  # what the decorator received, which may be a wrapper of the function
    definition: Definition

    @classmethod
    def of(cls, given: Any) -> Application:
        definition = definitions.find(given)
        if not isinstance(given, type) and wrappers.is_compiled(given, definition.subject):
            raise TypeError("apply_passes must stand below the decorators that compile a function")
        return cls(given, definition)

    def initial_state(self, added: SymbolTable | None, debug: bool) -> tuple[SymbolTable, Metadata]:
        source, env = self.definition.source, self.definition.symbol_table()
        if added is not None:
            env.locals.update(added.locals)
            env.globals.update(added.globals)
        metadata: Metadata = {}
        if debug:
            lines = definitions.numbered_lines(source)
            metadata.update(source_filename=source.filename, source_lines=lines)
        return env, metadata

    def strip_decorators(self, tree: Any, upwards: bool) -> Any:
        """Remove the running decorator from the tree and, with `upwards`, all those above it."""
        above, written = self.definition.above, self.definition.source.node.decorator_list
        if above is None:
            return tree
        present = trees.decorators_of(tree)
        own = written[above]
        if not any(is_same_code(own, other) for other in present):  # A pass changed its arguments.
            callee = getattr(own, "func", None)
            calls = (d for d in present[::-1] if is_same_code(getattr(d, "func", None), callee))
            own = next(calls, own)
        kept = _remove_matches(present[::-1], [own])[::-1]
        kept = _remove_matches(kept, written[:above] if upwards else [])
        return trees.filter_decorators(tree, [decorator in kept for decorator in present])

    def define(
        self, etree: Any, stree: Any, env: SymbolTable, path: files.Folder, file_name: str | None
    ) -> Any:
        """Return the function or class that `etree` defines, with `stree` shown as its source."""
        definition, source = self.definition, self.definition.source
        with diagnostics.relocate_errors(source):
            text, shown = trees.text_of(etree), trees.text_of(stree)
            node = _parse_definition(text, source)
            written = node.decorator_list
            filename = files.register(shown, source.node.name, path, file_name)
            if _lines_below_decorators(text) == _lines_below_decorators(shown):
                text, node = shown, _parse_definition(shown, source)  # for the right line numbers
            texts.add(filename, [text])
            builder = Builder(definition, node, env, filename)
        before = _parse_definition(source.text, source)
        # Python runs the decorators that the user wrote. We must run those that a pass added.
        pending = source.node.decorator_list[: definition.above or 0]
        added = _remove_matches(written, _remove_matches(before.decorator_list, pending))
        if not isinstance(node, ast.ClassDef):
            return builder.decorate(self._make_function(before, node, builder, text), added)
        is_decorating = definition.above is not None
        if is_decorating and classes.update_methods(self.given, before, node, builder):
            result = builder.decorate(self.given, added)
        else:
            result = builder.decorate(classes.rebuild(self.given, before, node, builder), written)
        if isinstance(result, type):
            classes.register_source(result, builder, text)
            definitions.record_rewrite(result, source, text)
        return result

    def _make_function(self, before: Function, node: Function, builder: Builder, text: str) -> Any:
        source, old, above = self.definition.source, self.definition.subject, self.definition.above
        new = builder.build_function(old, before, node, source.owner)
        if above is None:
            result = wrappers.rewrap(self.given, old, new)
        elif self.given is old and above == len(source.node.decorator_list) - 1:
            result = new
        else:
            # Only the decorators below ours refer to `old` so far, so it can change in place.
            new = wrappers.redirect(old, new)
            result = new if self.given is old else self.given
        definitions.record_rewrite(new, source, text)
        return result


def _parse_definition(text: str, source: Source) -> Any:
    """Parse the rewritten text, and refuse it unless it is still one `def` or one `class`."""
    body = ast.parse(text).body
    kind = ast.ClassDef if isinstance(source.node, ast.ClassDef) else Function
    if len(body) != 1 or not isinstance(body[0], kind):
        keyword = "class" if kind is ast.ClassDef else "def"
        raise UnsupportedError(
            f"the passes did not leave `{source.node.name}` as one `{keyword}`",
            diagnostics.whole_line(source, source.node.lineno),
            remedy="Give it anything else that it needs through `env.locals`.",
        )
    return body[0]


def _lines_below_decorators(text: str) -> list[str]:
    return text.split("\n")[ast.parse(text).body[0].lineno - 1 :]


def _remove_matches(decorators: Sequence[ast.expr], others: Sequence[ast.expr]) -> list[ast.expr]:
    """Return `decorators` without the first match of each of `others`."""
    kept = list(decorators)
    for other in others:
        if match := next((decorator for decorator in kept if is_same_code(decorator, other)), None):
            kept.remove(match)
    return kept
