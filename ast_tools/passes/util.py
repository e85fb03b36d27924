"""The decorators that run passes."""

from __future__ import annotations

import ast
import copy
import os
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

import libcst as cst

from ast_tools.passes import definitions, locating, running, trees
from ast_tools.passes.applying import Application
from ast_tools.passes.base import PASS_ARGS_T, Metadata, Pass
from ast_tools.stack import SymbolTable

__all__ = ["apply_ast_passes", "apply_cst_passes", "apply_passes"]

T = TypeVar("T")

# Hooks are handed only trees, and one decorator may serve several definitions at once.
_RUNNING: ContextVar[tuple[apply_passes, Application] | None] = ContextVar("running", default=None)


class apply_passes:
    """Run passes over the LibCST tree of a function or class, and define what they make of it.

    `env` adds to the names that the definition can see. The new text is kept in memory, and in the
    folder `path` if that is given, as `file_name`. `metadata_attr` names an attribute of the result
    that receives the metadata. `debug` records the original file and lines there.

    A subclass may override any method. After a call, `i_tree` and `f_tree` are the trees before and
    after the passes, and `metadata` is what they left.
    """

    def __init__(
        self,
        passes: Iterable[Pass],
        debug: bool = False,
        env: SymbolTable | None = None,
        path: str | os.PathLike[str] | None = None,
        file_name: str | None = None,
        metadata_attr: str | None = None,
    ) -> None:
        if not isinstance(passes, Iterable):
            raise TypeError("apply_passes needs a list first, as in apply_passes([loop_unroll()])")
        self.passes = list(passes)
        for step in self.passes:
            if isinstance(step, type) or not (hasattr(step, "rewrite") or callable(step)):
                raise TypeError(f"a pass is an instance of Pass, such as if_inline(), not {step!r}")
        if env is not None and not isinstance(env, SymbolTable):
            raise TypeError(f"env must be a SymbolTable(locals, globals), not {type(env).__name__}")
        self.env = SymbolTable({}, {}) if env is None else env
        self.debug, self.metadata_attr = debug, metadata_attr
        self.path, self.file_name = path, file_name

    @staticmethod
    def parse(fn: Any) -> Any:
        """The tree that the passes start from."""
        return trees.concrete(_text(fn))

    def prologue(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        """Runs before the first pass, and does nothing unless it is overridden."""
        return tree, env, metadata

    def do_passes(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        """Run the list of passes."""
        state = tree, env, metadata
        for step in self.passes:
            rewrite = getattr(step, "rewrite", None)
            only_rewrites = rewrite and not isinstance(step, Pass)
            state = _triple(step.rewrite(*state) if only_rewrites else step(state), rewrite or step)
        return state

    def epilogue(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        """Runs after the last pass, and does nothing unless it is overridden."""
        return tree, env, metadata

    @staticmethod
    def strip_decorators(tree: Any, env: SymbolTable, start: Any, end: Any) -> Any:
        """The tree without its decorators from `start` up to `end`, or to the top if that is None.

        Each is what the decorator names or calls, such as `apply_passes`.
        """
        if (now := _RUNNING.get()) and start is type(now[0]) and end in (start, None):
            # Known by its place, since it may be hidden inside a decorator of the user's.
            return now[1].stripped(tree, upwards=end is None)
        decorators = trees.decorators_of(tree)
        keep, inside = [True] * len(decorators), False
        for at, decorator in reversed(list(enumerate(decorators))):
            inside = inside or _is_use_of(start, decorator, env)
            keep[at] = not inside
            if inside and _is_use_of(end, decorator, env):
                break
        return trees.with_decorators(tree, keep)

    def exec(self, etree: Any, stree: Any, env: SymbolTable, metadata: Metadata) -> Any:
        """The decorator's result: what `etree` defines, with `stree` to show as its source."""
        if (now := _RUNNING.get()) and now[0] is self:
            return now[1].define(etree, stree, env, self.path, self.file_name)
        return running.exec_def_in_file(etree, env, self.path, self.file_name, stree)

    def __call__(self, given: T, /) -> T:
        application = Application.of(given)
        token = _RUNNING.set((self, application))
        try:
            with locating.located(application.definition.source):
                self.i_tree = tree = self.parse(given)
                if isinstance(tree, ast.AST):  # which passes change in place
                    tree = copy.deepcopy(tree)
                state = tree, *application.start(self.env, self.debug)
                for stage in (self.prologue, self.do_passes, self.epilogue):
                    state = _triple(stage(*state), stage)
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
    """As `apply_passes`, for passes over the standard `ast`, which keeps no comments or layout."""

    @staticmethod
    def parse(fn: Any) -> Any:
        return ast.parse(_text(fn)).body[0]


def _text(given: Any) -> str:
    now = _RUNNING.get()
    definition = now[1].definition if now and now[1].given is given else definitions.find(given)
    return definition.source.text


def _triple(state: Any, stage: Callable[..., Any]) -> PASS_ARGS_T:
    kinds = cst.CSTNode | ast.AST, SymbolTable, object
    fits = isinstance(state, tuple) and len(state) == len(kinds)
    if not fits or not all(map(isinstance, state, kinds)):
        name = getattr(stage, "__qualname__", stage)
        raise TypeError(f"{name} must return (tree, env, metadata)")
    return state


def _is_use_of(wanted: Any, decorator: ast.expr, env: SymbolTable) -> bool:
    """Does a decorator name this, call it or hold an instance of it? Nothing is called to tell."""
    first, *rest = ast.unparse(getattr(decorator, "func", decorator)).split(".")
    value = env.get(first)
    for attribute in rest:
        value = getattr(value, attribute, None)
    return value is not None and (value is wanted or type(value) is wanted)
