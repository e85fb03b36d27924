"""One run of `apply_passes`: from what the decorator is given to what it gives back."""

from __future__ import annotations

import ast
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ast_tools.compiler.frontend.source import texts
from ast_tools.errors import UnsupportedError
from ast_tools.passes import classes, definitions, files, locating, trees, wrappers
from ast_tools.passes.base import Metadata
from ast_tools.passes.building import Builder, Function, same
from ast_tools.passes.definitions import Definition, Source
from ast_tools.stack import SymbolTable


@dataclass(frozen=True)
class Application:
    """A function or class on its way through the passes."""

    given: Any
    definition: Definition

    @classmethod
    def of(cls, given: Any) -> Application:
        definition = definitions.find(given)
        if not isinstance(given, type) and wrappers.is_compiled(given, definition.subject):
            raise TypeError("apply_passes must stand below the decorators that compile a function")
        return cls(given, definition)

    def start(self, added: SymbolTable | None, debug: bool) -> tuple[SymbolTable, Metadata]:
        """The names and the metadata for the first pass."""
        source, env = self.definition.source, self.definition.names()
        if added is not None:
            env.locals.update(added.locals)
            env.globals.update(added.globals)
        metadata: Metadata = {}
        if debug:
            lines = definitions.numbered_lines(source)
            metadata.update(source_filename=source.filename, source_lines=lines)
        return env, metadata

    def stripped(self, tree: Any, upwards: bool) -> Any:
        """The tree without the running decorator and, if asked, those that have yet to run."""
        above, written = self.definition.above, self.definition.source.node.decorator_list
        if above is None:
            return tree
        present = trees.decorators_of(tree)
        own = written[above]
        if not any(same(own, other) for other in present):  # A pass has changed its arguments.
            callee = getattr(own, "func", None)
            own = next((d for d in present[::-1] if same(getattr(d, "func", None), callee)), own)
        kept = _without(present[::-1], [own])[::-1]
        kept = _without(kept, written[:above] if upwards else [])
        return trees.with_decorators(tree, [decorator in kept for decorator in present])

    def define(
        self,
        etree: Any,
        stree: Any,
        env: SymbolTable,
        path: str | os.PathLike[str] | None,
        file_name: str | None,
    ) -> Any:
        """What `etree` defines, with the text of `stree` as its source."""
        definition, source = self.definition, self.definition.source
        with locating.located(source):
            text, shown = trees.text_of(etree), trees.text_of(stree)
            node = _checked(text, source)
            due = node.decorator_list
            filename = files.kept(shown, source.node.name, path, file_name)
            if _undecorated(text) == _undecorated(shown):
                text, node = shown, _checked(shown, source)  # so that line numbers are right
            texts.add(filename, [text])
            builder = Builder(definition, node, env, filename)
        before = _checked(source.text, source)
        # The decorators that the user wrote have run, or will. Those that a pass added have not.
        waiting = source.node.decorator_list[: definition.above or 0]
        added = _without(due, _without(before.decorator_list, waiting))
        if not isinstance(node, ast.ClassDef):
            return _decorated(_function(self.given, before, node, builder, text), added, builder)
        if definition.above is not None and classes.updated(self.given, before, node, builder):
            result = _decorated(self.given, added, builder)
        else:
            result = _decorated(classes.rebuilt(self.given, before, node, builder), due, builder)
        if isinstance(result, type):
            classes.show_source(result, builder, text)
            definitions.remember(result, source, text)
        return result


def _checked(text: str, source: Source) -> Any:
    body = ast.parse(text).body
    kind = ast.ClassDef if isinstance(source.node, ast.ClassDef) else Function
    if len(body) != 1 or not isinstance(body[0], kind):
        word = "class" if kind is ast.ClassDef else "def"
        raise UnsupportedError(
            f"the passes did not leave `{source.node.name}` as one `{word}`",
            locating.whole_line(source, source.node.lineno),
            remedy="Give it anything else that it needs through `env.locals`.",
        )
    return body[0]


def _undecorated(text: str) -> list[str]:
    return text.split("\n")[ast.parse(text).body[0].lineno - 1 :]


def _without(decorators: Sequence[ast.expr], others: Sequence[ast.expr]) -> list[ast.expr]:
    """The decorators, less the first match of each of the others."""
    kept = list(decorators)
    for other in others:
        if match := next((decorator for decorator in kept if same(decorator, other)), None):
            kept.remove(match)
    return kept


def _function(given: Any, before: Function, node: Function, builder: Builder, text: str) -> Any:
    definition = builder.definition
    source, old = definition.source, definition.subject
    made = builder.function(old, before, node, source.owner)
    if definition.above is None:
        result = wrappers.rewrapped(given, old, made)
    elif given is old and definition.above == len(source.node.decorator_list) - 1:
        result = made
    else:
        # The function is new, and only the decorators that ran before us hold it.
        made = wrappers.redirect(old, made)
        result = made if given is old else given
    definitions.remember(made, source, text)
    return result


def _decorated(value: Any, decorators: Sequence[ast.expr], builder: Builder) -> Any:
    for decorate in reversed([builder.evaluate(decorator) for decorator in decorators]):
        value = decorate(value)
    return value
