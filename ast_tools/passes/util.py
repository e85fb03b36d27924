"""This module defines `apply_passes` and its variants: the decorators that run a list of passes."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

import libcst as cst

from ast_tools.passes import definitions, diagnostics, execution, files, trees
from ast_tools.passes.application import Application
from ast_tools.passes.base import PASS_ARGS_T, Metadata, Pass
from ast_tools.stack import SymbolTable

__all__ = ["apply_ast_passes", "apply_cst_passes", "apply_passes"]

T = TypeVar("T")

# The call in progress. The hooks receive only trees, and the state cannot live on the decorator,
# which may serve several definitions at once.
_RUNNING: ContextVar[tuple[apply_passes, Application] | None] = ContextVar("running", default=None)


class apply_passes:
    """Run passes over the LibCST tree of a function or class, and define the result.

    `env` adds to the names that the definition can see. The new text is kept in memory, and in the
    folder `path` if that is given, as `file_name`. `metadata_attr` names an attribute of the result
    that receives the metadata. `debug` records the original file and lines in the metadata.

    A subclass may override any method. After a call, `i_tree` and `f_tree` are the trees before and
    after the passes, and `metadata` is what they left.
    """

    def __init__(
        self,
        passes: Iterable[Pass],
        debug: bool = False,
        env: SymbolTable | None = None,
        path: files.Folder = None,
        file_name: str | None = None,
        metadata_attr: str | None = None,
    ) -> None:
        if not isinstance(passes, Iterable):
            raise TypeError("apply_passes needs a list first, as in apply_passes([loop_unroll()])")
        self.passes = list(passes)
        for each in self.passes:
            if isinstance(each, type) or not (hasattr(each, "rewrite") or callable(each)):
                raise TypeError(f"a pass is an instance of Pass, such as if_inline(), not {each!r}")
        if env is not None and not isinstance(env, SymbolTable):
            raise TypeError(f"env must be a SymbolTable(locals, globals), not {type(env).__name__}")
        self.env = SymbolTable({}, {}) if env is None else env
        self.debug, self.metadata_attr = debug, metadata_attr
        self.path, self.file_name = path, file_name

    @staticmethod
    def parse(fn: Any) -> Any:
        """Return the tree that the passes start from."""
        return trees.parse_statement(_source_text(fn))

    def prologue(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        """Run before the first pass. This hook does nothing unless it is overridden."""
        return tree, env, metadata

    def do_passes(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        """Run the list of passes."""
        state = tree, env, metadata
        for each in self.passes:
            rewrite = getattr(each, "rewrite", None)
            only_rewrites = rewrite and not isinstance(each, Pass)
            result = each.rewrite(*state) if only_rewrites else each(state)
            state = _check_result(result, rewrite or each)
        return state

    def epilogue(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        """Run after the last pass. This hook does nothing unless it is overridden."""
        return tree, env, metadata

    @staticmethod
    def strip_decorators(tree: Any, env: SymbolTable, start: Any, end: Any) -> Any:
        """Remove the decorators from `start` up to `end`, or up to the top if `end` is None.

        `start` and `end` are the objects that the decorators name or call, such as `apply_passes`.
        """
        if (current := _RUNNING.get()) and start is type(current[0]) and end in (start, None):
            # Find the running decorator by position, since the user's own decorator may hide it.
            return current[1].strip_decorators(tree, upwards=end is None)
        decorators = trees.decorators_of(tree)
        keep, inside = [True] * len(decorators), False
        for at, decorator in reversed(list(enumerate(decorators))):
            inside = inside or _is_use_of(start, decorator, env)
            keep[at] = not inside
            if inside and _is_use_of(end, decorator, env):
                break
        return trees.filter_decorators(tree, keep)

    def exec(self, etree: Any, stree: Any, env: SymbolTable, metadata: Metadata) -> Any:
        """Return the decorator's result: what `etree` defines, with `stree` shown as its source."""
        if (current := _RUNNING.get()) and current[0] is self:
            return current[1].define(etree, stree, env, self.path, self.file_name)
        return execution.exec_def_in_file(etree, env, self.path, self.file_name, stree)

    def __call__(self, given: T, /) -> T:
        application = Application.of(given)
        token = _RUNNING.set((self, application))
        try:
            with diagnostics.relocate_errors(application.definition.source):
                self.i_tree = tree = self.parse(given)
                if isinstance(tree, ast.AST):  # Passes change `ast` trees in place.
                    tree = copy.deepcopy(tree)
                state = tree, *application.initial_state(self.env, self.debug)
                for stage in (self.prologue, self.do_passes, self.epilogue):
                    state = _check_result(stage(*state), stage)
                tree, env, metadata = state
                self.f_tree, self.metadata = tree, metadata
                etree = self.strip_decorators(tree, env, type(self), None)
                stree = self.strip_decorators(tree, env, type(self), type(self))
            result = self.exec(etree, stree, env, metadata)
        finally:
            _RUNNING.reset(token)
        if self.metadata_attr is not None:
            setattr(result, self.metadata_attr, metadata)
        return result


apply_cst_passes = apply_passes


class apply_ast_passes(apply_passes):
    """Run passes as `apply_passes` does, on an `ast` tree, which keeps no comments or layout."""

    @staticmethod
    def parse(fn: Any) -> Any:
        return ast.parse(_source_text(fn)).body[0]


def _source_text(given: Any) -> str:
    current = _RUNNING.get()
    if current and current[1].given is given:
        return current[1].definition.source.text
    return definitions.find(given).source.text


def _check_result(state: Any, stage: Callable[..., Any]) -> PASS_ARGS_T:
    kinds = cst.CSTNode | ast.AST, SymbolTable, object
    fits = isinstance(state, tuple) and len(state) == len(kinds)
    if not fits or not all(map(isinstance, state, kinds)):
        name = getattr(stage, "__qualname__", stage)
        raise TypeError(f"{name} must return (tree, env, metadata)")
    return state


def _is_use_of(wanted: Any, decorator: ast.expr, env: SymbolTable) -> bool:
    """Return whether a decorator is `wanted`, or its call or instance, without running it."""
    first, *rest = ast.unparse(getattr(decorator, "func", decorator)).split(".")
    value = env.get(first)
    for attribute in rest:
        value = getattr(value, attribute, None)
    return value is not None and (value is wanted or type(value) is wanted)
