"""This pass does if-conversion: it turns branches into straight-line code in SSA form.

The class `ssa` shows a before and after. The pass walks each branch with its own table of variable
versions, and joins the tables with conditional expressions, which serve as phi nodes.
`ssa_scopes` resolves names, `ssa_effects` decides what is unsafe to run on every path, and
`ssa_runtime` holds the functions that the flattened code calls.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import libcst as cst

from ast_tools.passes import diagnostics, precedence, trees, variables
from ast_tools.passes.base import PASS_ARGS_T, Metadata, Pass
from ast_tools.passes.ssa_effects import REACHED, Effects
from ast_tools.passes.ssa_runtime import HELPERS, UPDATES
from ast_tools.passes.ssa_scopes import Place, ScopeAnalysis, target_parts
from ast_tools.stack import SymbolTable

Guard = tuple[tuple[str, bool], ...]  # a path predicate: condition variables and required values
_Renames = dict[cst.CSTNode, cst.Name]

_MAX_SELECT_CHAIN = 16  # LibCST and Python's parser recurse, so a longer chain takes several lines.
_SPACE = cst.SimpleWhitespace(" ")
_TRUE, _FALSE, _NONE = map(cst.Name, ("True", "False", "None"))


class ssa(Pass):
    """Flatten the `if`s of a function, and assign each variable once.

    if x < 0:               _cond_0 = x < 0
        x = -x        ->    x_0 = -x
    return x                x_1 = x_0 if _cond_0 else x
                            __0_return_0 = x_1
                            return __0_return_0

    Plain arithmetic runs on every path. Calls and in-place updates run only on their own path.
    With `strict`, a name or a result that some path lacks is a `SyntaxError`.
    """

    def __init__(self, strict: bool = True) -> None:
        self.strict = strict

    def rewrite(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        module = trees.to_module(tree)
        if len(module.body) != 1 or not isinstance(module.body[0], cst.FunctionDef):
            raise TypeError(f"ssa needs a function, not a {type(tree).__name__}: decorate a `def`")
        flattener = _Flattener(ScopeAnalysis(module), self.strict, env)
        text = module.with_changes(body=[flattener.flatten()]).code
        metadata.setdefault("SYMBOL-TABLE", []).append((ssa, flattener.symbol_table()))
        return trees.parse_like(tree, text), env, metadata


@dataclass
class _Path:
    """The state at one point of the function, if no earlier `return` was taken."""

    guard: Guard
    reached: str  # the variable that says whether the original gets here, or "True"
    versions: dict[str, str]
    partial: set[str] = field(default_factory=set)  # names that only some paths to here assign
    unstored: dict[Place, str] = field(default_factory=dict)  # attribute values not yet stored

    def enter_branch(self, reached: str, *conditions: tuple[str, bool]) -> _Path:
        guard = (*self.guard, *conditions)
        return _Path(guard, reached, dict(self.versions), set(self.partial), dict(self.unstored))


class _Unbound(Exception):
    """The original always raises `UnboundLocalError` here, so this path needs no result."""


class _Flattener:
    def __init__(self, analysis: ScopeAnalysis, strict: bool, env: SymbolTable) -> None:
        self.analysis, self.strict, self.env = analysis, strict, env
        self.effects = Effects(analysis, env)
        # Once one expression is guarded, later ones must be too: they may read a skipped value.
        self.is_guarding = False
        self.helpers: dict[str, Any] = {}  # keyed by their names in the new code
        self.taken = set(analysis.identifiers)
        self.counts: dict[str, Iterator[int]] = defaultdict(itertools.count)
        stems = (f"__{count}_return" for count in itertools.count())
        self.result = next(s for s in stems if not any(n.startswith(s) for n in self.taken))
        self.lines: list[cst.BaseStatement] = []
        self.flag_lines: set[cst.BaseStatement] = set()  # the lines that assign a `_Path.reached`
        self.comments: list[cst.EmptyLine] = []  # waiting to go above the next line
        self.exits: list[tuple[_Path, cst.BaseExpression | None]] = []
        self.loaded: dict[Place, str] = {}  # variables that equal an attribute's stored value
        self.latest: dict[str, str] = {}  # the last version of each name; a place's owner has one
        self.table: dict[int, dict[str, str]] = {}  # the versions in force, by source line
        self.unbound = ""  # the message for the latest read of an unassigned variable

    def flatten(self) -> cst.FunctionDef:
        function = self.analysis.function
        start = _Path((), "True", {name: name for name in self.analysis.parameters})
        self.record_versions(function, start)
        end = self.emit_block(function.body, start)
        footer, self.comments = self.comments, []
        has_result = any(value for _, value in self.exits)
        if end and has_result and self.strict:
            message = f"`{function.name.value}` does not return on every path"
            raise self.syntax_error(message, function.name)
        self.exits += [(end, None)] if end else []
        for place in sorted({place for path, _ in self.exits for place in path.unstored}):
            values = [(path.guard, cst.Name(self.load(place, path))) for path, _ in self.exits]
            self.assign(self.attribute(place), self.select(values))
        if has_result:
            results = [(path.guard, value or _NONE) for path, value in self.exits]
            self.emit(cst.Return(self.select(results)))
        elif not self.exits:
            self.emit(cst.Raise(cst.parse_expression(f"UnboundLocalError({self.unbound!r})")))
        body = trees.as_block(function.body).with_changes(body=self.prune_lines(), footer=footer)
        return function.with_changes(body=body)

    def prune_lines(self) -> list[cst.BaseStatement]:
        """Return the lines without unread path flags, and add the helpers they call to `env`."""
        kept: list[cst.BaseStatement] = []
        read: set[str] = set()
        for line in reversed(self.lines):
            names = [node.value for node in trees.walk(line) if isinstance(node, cst.Name)]
            if line not in self.flag_lines or names[0] in read:
                kept.append(line)
                read.update(names)
        self.env.locals.update({name: self.helpers[name] for name in read & self.helpers.keys()})
        return kept[::-1]

    def symbol_table(self) -> dict[int, dict[str, str]]:
        """Map each line of the original function to the variable versions in force after it."""
        place = self.analysis.positions[self.analysis.function]
        table: dict[int, dict[str, str]] = {}
        for line in range(place.start.line, place.end.line + 1):
            table[line] = dict(self.table[line] if line in self.table else table[line - 1])
        return table

    def record_versions(self, node: cst.CSTNode, path: _Path) -> None:
        self.table[self.analysis.start(node)[0]] = dict(path.versions)

    # Statements

    def emit_block(self, suite: cst.BaseSuite, start: _Path) -> _Path | None:
        """Emit a block. Return the state after it, or None if no path reaches its end."""
        path: _Path | None = start
        block = trees.as_block(suite)
        try:
            for statement in block.body:
                path = path and self.emit_statement(statement, path)
        except _Unbound:
            return None
        self.comments += block.footer
        return path

    def emit_statement(self, node: Any, path: _Path) -> _Path | None:
        self.comments += node.leading_lines
        if isinstance(node, cst.If):
            return self.emit_if(node, path)
        if isinstance(node, cst.FunctionDef):
            self.emit_simple(node, path)
            return path
        for part in node.body:
            count = len(self.lines)
            self.emit_simple(part, path)
            if part is node.body[-1]:
                self.keep_comment(node.trailing_whitespace, len(self.lines) > count)
            if isinstance(part, cst.Return):
                return None
        return path

    def emit_if(self, node: cst.If, path: _Path) -> _Path | None:
        self.record_versions(node, path)
        test = self.rename(node.test, self.rename_reads(node.test, path))
        is_negation = isinstance(getattr(node.test, "operator", None), cst.Not)
        if not (isinstance(node.test, cst.Comparison) or is_negation):
            # Phis test the condition later, when a container may have changed or been skipped.
            if self.effects.may_mutate or self.add_guard(test, node.test, path) is not test:
                test = self.call("freeze", test)
        condition = self.define("_cond", self.add_guard(test, node.test, path))
        self.keep_comment(trees.as_block(node.body).header)
        self.is_guarding |= self.effects.is_type_test(node.test)
        if_true, if_false = self.emit_branch_flags(path.reached, condition)
        taken = self.emit_block(node.body, path.enter_branch(if_true, (condition, True)))
        # If the first branch returned, its result is selected first, so `else` needs no condition.
        other: _Path | None = path.enter_branch(if_false, *([(condition, False)] if taken else []))
        assert other
        if isinstance(node.orelse, cst.If):
            other = self.emit_block(cst.IndentedBlock([node.orelse]), other)
        elif node.orelse:
            self.record_versions(node.orelse, other)
            self.comments += node.orelse.leading_lines
            self.keep_comment(trees.as_block(node.orelse.body).header, False)
            other = self.emit_block(node.orelse.body, other)
        after = self.join(node, condition, taken, other) if taken and other else taken or other
        if after:
            self.table[self.analysis.positions[node].end.line + 1] = dict(after.versions)
        return after and replace(after, guard=path.guard)

    def join(self, node: cst.If, condition: str, taken: _Path, other: _Path) -> _Path:
        """Merge the states after two branches, with a phi for each value that differs."""

        def emit_phi(name: str, first: str, second: str) -> str:
            if first == second:
                return first
            arms = cst.Name(first), cst.Name(second)
            value: cst.BaseExpression = cst.IfExp(cst.Name(condition), *arms)
            if self.effects.is_updated_after(name, node):
                value = self.call("rejoin", value, *arms)
            return self.define(name.replace(".", "_"), value)

        one_sided = taken.versions.keys() ^ other.versions.keys()
        partial = taken.partial | other.partial | one_sided
        reached = self.emit_flag("either", taken.reached, other.reached)
        joined = _Path((), reached, {**other.versions, **taken.versions}, partial)
        for name, version in joined.versions.items():
            joined.versions[name] = emit_phi(name, version, other.versions.get(name, version))
        for place in {**taken.unstored, **other.unstored}:
            values = self.load(place, taken), self.load(place, other)
            joined.unstored[place] = emit_phi(".".join(place), *values)
        return joined

    def emit_simple(self, node: Any, path: _Path) -> None:
        """Emit a simple statement or an inner `def`."""
        if isinstance(node, cst.Pass) or isinstance(node, cst.AnnAssign) and not node.value:
            return
        names = self.rename_reads(node, path)
        if isinstance(node, cst.Return):
            value = node.value and self.add_guard(self.rename(node.value, names), node, path)
            self.exits.append((path, value and cst.Name(self.define(self.result, value))))
        elif isinstance(node, cst.Assert):
            new = self.rename(node, names).with_changes(whitespace_after_assert=_SPACE)
            self.emit(new.with_changes(test=self.if_reached(path, new.test, _TRUE)))
        elif isinstance(node, cst.AugAssign) and self.key_of(node.target):
            value = self.add_guard(self.lower_update(node, names, path), node, path)
            self.assign(self.rename_writes(node, path)[node.target], value)
        else:
            calls = (part for part in trees.walk(node) if isinstance(part, cst.Call))
            if isinstance(node, cst.Expr) and any(calls):
                self.check_always_runs(node, path, "a call for its effect")
            if path.guard and isinstance(node, cst.FunctionDef | cst.Import | cst.ImportFrom):
                self.check_always_runs(node, path, "a `def` or an `import`")
            new = self.rename(node, names | self.rename_writes(node, path))
            if isinstance(node, cst.Assign | cst.AnnAssign | cst.Expr):
                new = new.with_changes(value=self.add_guard(new.value, node, path))
            self.emit(new)
        for place in [*path.unstored]:
            # Two names may stand for one object, whose stores must then keep their order.
            if sum(attribute == place[1] for _, attribute in self.analysis.places) > 1:
                self.store(place, path)
        self.record_versions(node, path)

    def check_always_runs(self, node: cst.CSTNode, path: _Path, what: str) -> None:
        if path.guard or self.exits:
            raise self.analysis.refusal(
                node,
                f"{what} that only some paths reach",
                "Choose a value in the branches, and use it after them and before any `return`.",
                "Straight-line code would do it on every path.",
            )

    # Effects

    def lower_update(self, node: cst.AugAssign, names: _Renames, path: _Path) -> Any:
        """Return an expression for the value of `x` after `x += y`."""
        target, value = self.rename(node.target, names), self.rename(node.value, names)
        kind = type(node.operator).__name__.removesuffix("Assign")
        if node not in self.effects.updates:
            right = precedence.parenthesize(value, getattr(cst, kind), or_equal=True)
            return cst.BinaryOperation(target, getattr(cst, kind)(), right)
        reached = path.reached
        for name in self.effects.tested_parameters() if reached == "True" else ():
            reached = self.emit_flag("either", *self.emit_branch_flags(reached, name))
        return self.call(UPDATES[kind], target, value, cst.Name(reached))

    def add_guard(self, value: Any, original: cst.CSTNode, path: _Path) -> Any:
        """Wrap `value` so that it is skipped off this path, unless it is safe on every path."""
        if not (path.guard or self.exits):
            return value
        targets = [n for n in target_parts(original) if isinstance(n, cst.Tuple | cst.List)]
        self.is_guarding |= self.effects.needs_guard(original)
        if not self.is_guarding or isinstance(value, cst.Name | cst.BaseNumber) and not targets:
            return value
        owners = {name for name, _ in self.analysis.places}
        stores = (n for n in target_parts(original) if self.analysis.is_stored(n))
        is_owner = any(self.key_of(node) in owners for node in stores)
        skipped = self.helper("skipped_object" if is_owner else "skipped")
        skipped = _placeholder(targets[0], skipped) if targets else skipped
        value = precedence.parenthesize(value, cst.IfExp, or_equal=True)
        return cst.IfExp(cst.Name(path.reached), value, skipped)

    def emit_branch_flags(self, reached: str, test: str) -> list[str]:
        """Emit and return the two flags that say whether each branch of an `if` is reached."""
        return [self.emit_flag("reach", reached, test, wanted) for wanted in ("True", "False")]

    def emit_flag(self, helper: str, *arguments: str) -> str:
        """Emit a path flag, computed by `helper`. The line is dropped later if nothing reads it."""
        comments, self.comments = self.comments, []  # A dropped line would lose its comments.
        name = self.define(REACHED, self.call(helper, *map(cst.Name, arguments)))
        self.flag_lines.add(self.lines[-1])
        self.comments = comments
        return name

    def helper(self, key: str) -> cst.BaseExpression:
        def is_taken(name: str) -> bool:
            return name in self.taken or self.env.get(name, HELPERS[key]) is not HELPERS[key]

        self.helpers[name := variables.first_free(f"_{key}", is_taken)] = HELPERS[key]
        return cst.Name(name)

    def call(self, helper: str, *arguments: cst.BaseExpression) -> cst.Call:
        values = (precedence.parenthesize(value, cst.Lambda) for value in arguments)
        return cst.Call(self.helper(helper), [*map(cst.Arg, values)])

    # Variables and attributes

    def key_of(self, node: cst.CSTNode) -> str | Place | None:
        """Return the local variable or the written attribute that a node refers to, or None."""
        if isinstance(node, cst.Name) and node in self.analysis.names:
            bindings = self.analysis.bindings.get(node.value, ())
            is_assigned = any(isinstance(binding, cst.Name | cst.Param) for binding in bindings[:1])
            return node.value if is_assigned else None  # A `def` or an `import` keeps its name.
        place = self.analysis.place_of(node)
        return place if place in self.analysis.places else None

    def rename_reads(self, root: cst.CSTNode, path: _Path) -> _Renames:
        """Map each read of a variable or an attribute under `root` to its current version."""
        analysis, nodes = self.analysis, list(trees.walk(root))
        if path.guard or self.exits:
            for call in filter(analysis.is_recursion, nodes):
                cause = "Straight-line code would make it on every path, and never end."
                raise analysis.refusal(call, "a recursive call", "Write an unrolled loop.", cause)
        updated = root.target if isinstance(root, cst.AugAssign) else None
        keys = {n: self.key_of(n) for n in nodes if n is updated or not analysis.is_stored(n)}
        names = {n: self.version(n, key, path) for n, key in keys.items() if isinstance(key, str)}
        exposed = sorted(analysis.places)
        if exposed and not any(map(self.effects.may_observe, nodes)):
            exposed = [p for p in exposed if any(analysis.may_alias(n, p) for n in nodes)]
        for place in exposed:  # The statement may read or change the real attribute.
            self.store(place, path)
        for node, key in keys.items():
            if isinstance(key, tuple) and key not in exposed:
                names[node] = self.load(key, path)
        return {node: cst.Name(name) for node, name in names.items()}

    def store(self, place: Place, path: _Path) -> None:
        """Write this path's pending value of an attribute back to its object."""
        if place in path.unstored:
            target, value = self.attribute(place), cst.Name(path.unstored.pop(place))
            old: cst.BaseExpression = target
            body = trees.as_block(self.analysis.function.body).body
            if self.effects.always_writes(place, body):
                # The attribute need not exist yet, and the other paths will overwrite it.
                old = self.call("getattr", target.value, cst.SimpleString(repr(place[1])), value)
                if place[1].startswith("__"):  # Python would not mangle the name in a string.
                    old = self.call("read_or", cst.Lambda(cst.Parameters(), target), value)
            self.assign(target, self.if_reached(path, value, old))
        self.loaded = {key: name for key, name in self.loaded.items() if key[1] != place[1]}

    def version(self, node: cst.CSTNode, name: str, path: _Path) -> str:
        if name in path.versions and not (self.strict and name in path.partial):
            return path.versions[name]
        if any(isinstance(parent, cst.Annotation) for parent in self.analysis.ancestors(node)):
            return path.versions.get(name, name)  # A variable's annotation is never evaluated.
        if name in path.versions:
            raise self.syntax_error(f"`{name}` is not assigned on every path to here", node)
        self.unbound = f"`{name}` is read before it is assigned"
        if self.strict or self.analysis.may_be_skipped(node):
            raise self.syntax_error(self.unbound, node)
        raise _Unbound

    def rename_writes(self, root: cst.CSTNode, path: _Path) -> _Renames:
        """Map each target of an assignment to a fresh version."""
        names = {}
        for node in filter(self.analysis.is_stored, target_parts(root)):
            key = self.key_of(node)
            if isinstance(key, str):
                names[node] = path.versions[key] = self.latest[key] = self.fresh_name(key)
                path.partial.discard(key)
            elif key:
                names[node] = path.unstored[key] = self.fresh_name("_".join(key))
            elif isinstance(node, cst.Name | cst.Attribute | cst.Subscript):
                self.check_always_runs(node, path, "a store")
        return {node: cst.Name(name) for node, name in names.items()}

    def load(self, place: Place, path: _Path) -> str:
        """Return the variable with an attribute's value, and emit a load only if there is none."""
        if place in path.unstored:
            return path.unstored[place]
        if place not in self.loaded:
            self.loaded[place] = self.define("_".join(place), self.attribute(place))
        return self.loaded[place]

    def attribute(self, place: Place) -> cst.Attribute:
        name, attribute = place
        return cst.Attribute(cst.Name(self.latest.get(name, name)), cst.Name(attribute))

    # Emitting code

    def fresh_name(self, stem: str) -> str:
        names = (f"{stem}_{count}" for count in self.counts[stem])
        self.taken.add(name := next(name for name in names if name not in self.taken))
        return name

    def rename(self, node: Any, names: _Renames) -> Any:
        return node.visit(_Renamer(names))

    def if_reached(self, path: _Path, value: Any, otherwise: Any) -> cst.BaseExpression:
        """Return an expression that evaluates `value` on this path, and `otherwise` on others."""
        chosen = _conditional(path.guard, value, otherwise)
        returned = [earlier.guard for earlier, _ in self.exits]
        if len(returned) > 1 or any(len(guard) > 1 for guard in returned):
            options = [*((guard, _TRUE) for guard in returned), ((), _FALSE)]
            returned = [((self.define("_returned", self.select(options)), True),)]
        return _conditional(returned[0], otherwise, chosen) if returned else chosen

    def select(self, options: Sequence[tuple[Guard, cst.BaseExpression]]) -> cst.BaseExpression:
        """Select the first value whose guard holds, or else the last. Each is a name or literal."""
        chosen, length = options[-1][1], 0
        for guard, value in reversed(options[:-1]):
            if not guard or value.deep_equals(chosen):
                chosen = value
                continue
            is_repeated = len(guard) > 1 and not isinstance(chosen, cst.Name)
            if (length := length + 1) % _MAX_SELECT_CHAIN == 0 or is_repeated:
                chosen = cst.Name(self.define("_choice", chosen))
            chosen = _conditional(guard, value, chosen)
        return chosen

    def define(self, stem: str, value: cst.BaseExpression) -> str:
        self.assign(cst.Name(name := self.fresh_name(stem)), value)
        return name

    def assign(self, target: Any, value: cst.BaseExpression) -> None:
        self.emit(cst.Assign([cst.AssignTarget(target)], value))

    def emit(self, node: Any) -> None:
        if isinstance(node, cst.BaseSmallStatement):
            node = cst.SimpleStatementLine([node.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)])
        self.lines.append(node.with_changes(leading_lines=self.comments))
        self.comments = []

    def keep_comment(self, end: cst.TrailingWhitespace, beside: bool = True) -> None:
        """Keep a trailing comment: beside the last line emitted, or else above the next one."""
        if end.comment and beside:
            self.lines[-1] = self.lines[-1].with_changes(trailing_whitespace=end)
        elif end.comment:
            self.comments.append(cst.EmptyLine(comment=end.comment))

    def syntax_error(self, message: str, node: cst.CSTNode) -> SyntaxError:
        return diagnostics.syntax_error(message, diagnostics.span_in(self.analysis.module, node))


def _conditional(guard: Guard, value: Any, otherwise: Any) -> Any:
    """Build `value if guard else otherwise`, with one nested conditional for each condition.

    Joining them with `and` would be wrong for integers once `bool_to_bit` turns it into `&`.
    """
    for name, wanted in reversed(guard):
        first, second = (value, otherwise) if wanted else (otherwise, value)
        first = precedence.parenthesize(first, cst.IfExp, or_equal=True)
        value = cst.IfExp(cst.Name(name), first, second)
    return value


def _placeholder(target: cst.BaseExpression, skipped: cst.BaseExpression) -> cst.BaseExpression:
    """Return a stand-in for a skipped value, with the shape that `target` unpacks."""
    if not isinstance(target, cst.Tuple | cst.List):
        return skipped
    parts = (part.value for part in target.elements if isinstance(part, cst.Element))
    return cst.Tuple([cst.Element(_placeholder(part, skipped)) for part in parts])


class _Renamer(cst.CSTTransformer):
    def __init__(self, names: _Renames) -> None:
        self.names = names

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if name := self.names.get(original_node):
            return name.with_changes(lpar=updated_node.lpar, rpar=updated_node.rpar)
        return updated_node
