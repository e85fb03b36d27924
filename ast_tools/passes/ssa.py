"""The pass that turns branches into straight-line code, in static single assignment form."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import libcst as cst

from ast_tools.passes import locating, precedence, trees, variables
from ast_tools.passes.base import PASS_ARGS_T, Metadata, Pass
from ast_tools.passes.ssa_effects import REACHED, Effects
from ast_tools.passes.ssa_runtime import HELPERS, UPDATES
from ast_tools.passes.ssa_survey import Place, Survey, target_parts
from ast_tools.stack import SymbolTable

Guard = tuple[tuple[str, bool], ...]  # the conditions of a path, each with the value that it needs

_LONGEST_CHOICE = 16  # LibCST and Python's parser recurse, so a longer chain takes several lines.
_SPACE = cst.SimpleWhitespace(" ")
_TRUE, _FALSE, _NONE = map(cst.Name, ("True", "False", "None"))


class ssa(Pass):
    """Flatten the `if`s of a function, and assign each variable once.

    if x < 0:               _cond_0 = x < 0
        x = -x        ->    x_0 = -x
    return x                x_1 = x_0 if _cond_0 else x
                            __0_return_0 = x_1
                            return __0_return_0

    Plain arithmetic runs on every path. Calls and updates in place run only on their own.
    With `strict`, a name or a result that some path lacks is a `SyntaxError`.
    """

    def __init__(self, strict: bool = True) -> None:
        self.strict = strict

    def rewrite(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        module = trees.to_module(tree)
        if len(module.body) != 1 or not isinstance(module.body[0], cst.FunctionDef):
            raise TypeError(f"ssa needs a function, not a {type(tree).__name__}: decorate a `def`")
        flattener = _Flattener(Survey(module), self.strict, env)
        text = module.with_changes(body=[flattener.function()]).code
        metadata.setdefault("SYMBOL-TABLE", []).append((ssa, flattener.symbol_table()))
        return trees.like(tree, text), env, metadata


@dataclass
class _Path:
    """The state at one point of the function, if no earlier `return` was taken."""

    guard: Guard
    reached: str  # the variable that says whether the original gets here, or "True"
    versions: dict[str, str]
    unsure: set[str] = field(default_factory=set)  # the names that only some ways here assign
    unstored: dict[Place, str] = field(default_factory=dict)  # what attributes were last given

    def under(self, reached: str, *conditions: tuple[str, bool]) -> _Path:
        guard = (*self.guard, *conditions)
        return _Path(guard, reached, dict(self.versions), set(self.unsure), dict(self.unstored))


class _Unbound(Exception):
    """The original raises here whenever it gets here, so the path needs no result."""


class _Flattener:
    def __init__(self, survey: Survey, strict: bool, env: SymbolTable) -> None:
        self.survey, self.strict, self.env = survey, strict, env
        self.effects = Effects(survey, env)
        self.is_guarding = False  # Once a variable may hold a skipped value, its readers need it.
        self.helpers: dict[str, Any] = {}  # by the names that the new code calls them
        self.taken = set(survey.identifiers)
        self.counts: dict[str, Iterator[int]] = defaultdict(itertools.count)
        stems = (f"__{count}_return" for count in itertools.count())
        self.result = next(s for s in stems if not any(n.startswith(s) for n in self.taken))
        self.lines: list[cst.BaseStatement] = []
        self.tracking: set[cst.BaseStatement] = set()  # the lines that assign a `_Path.reached`
        self.comments: list[cst.EmptyLine] = []  # for the next line
        self.exits: list[tuple[_Path, cst.BaseExpression | None]] = []
        self.loaded: dict[Place, str] = {}  # the variables that hold what the objects do now
        self.latest: dict[str, str] = {}  # The name in a `Place` has no other version.
        self.table: dict[int, dict[str, str]] = {}
        self.unbound = ""

    def function(self) -> cst.FunctionDef:
        function = self.survey.function
        start = _Path((), "True", {name: name for name in self.survey.parameters})
        self.record(function, start)
        end = self.block(function.body, start)
        footer, self.comments = self.comments, []
        has_result = any(value for _, value in self.exits)
        if end and has_result and self.strict:
            message = f"`{function.name.value}` does not return on every path"
            raise self.syntax_error(message, function.name)
        self.exits += [(end, None)] if end else []
        for place in sorted({place for path, _ in self.exits for place in path.unstored}):
            values = [(path.guard, cst.Name(self.held(place, path))) for path, _ in self.exits]
            self.assign(self.attribute(place), self.choice(values))
        if has_result:
            results = [(path.guard, value or _NONE) for path, value in self.exits]
            self.emit(cst.Return(self.choice(results)))
        elif not self.exits:
            self.emit(cst.Raise(cst.parse_expression(f"UnboundLocalError({self.unbound!r})")))
        body = trees.as_block(function.body).with_changes(body=self.needed_lines(), footer=footer)
        return function.with_changes(body=body)

    def needed_lines(self) -> list[cst.BaseStatement]:
        """The lines, less those that track a path for no reader. Their helpers enter `env`."""
        kept: list[cst.BaseStatement] = []
        read: set[str] = set()
        for line in reversed(self.lines):
            names = [node.value for node in trees.walk(line) if isinstance(node, cst.Name)]
            if line not in self.tracking or names[0] in read:
                kept.append(line)
                read.update(names)
        self.env.locals.update({name: self.helpers[name] for name in read & self.helpers.keys()})
        return kept[::-1]

    def symbol_table(self) -> dict[int, dict[str, str]]:
        """For each line of the function as it was given, the names in force after that line."""
        place = self.survey.positions[self.survey.function]
        table: dict[int, dict[str, str]] = {}
        for line in range(place.start.line, place.end.line + 1):
            table[line] = dict(self.table[line] if line in self.table else table[line - 1])
        return table

    def record(self, node: cst.CSTNode, path: _Path) -> None:
        self.table[self.survey.start(node)[0]] = dict(path.versions)

    # Statements

    def block(self, suite: cst.BaseSuite, start: _Path) -> _Path | None:
        """Write out a block. Gives the state after it, or None if no path gets that far."""
        path: _Path | None = start
        block = trees.as_block(suite)
        try:
            for statement in block.body:
                path = path and self.statement(statement, path)
        except _Unbound:
            return None
        self.comments += block.footer
        return path

    def statement(self, node: Any, path: _Path) -> _Path | None:
        self.comments += node.leading_lines
        if isinstance(node, cst.If):
            return self.branch(node, path)
        if isinstance(node, cst.FunctionDef):
            self.simple(node, path)
            return path
        for part in node.body:
            count = len(self.lines)
            self.simple(part, path)
            if part is node.body[-1]:
                self.remark(node.trailing_whitespace, len(self.lines) > count)
            if isinstance(part, cst.Return):
                return None
        return path

    def branch(self, node: cst.If, path: _Path) -> _Path | None:
        self.record(node, path)
        test = self.renamed(node.test, self.reads(node.test, path))
        is_negation = isinstance(getattr(node.test, "operator", None), cst.Not)
        if not (isinstance(node.test, cst.Comparison) or is_negation):
            # The test's truth is asked again later, when a container may have changed or be absent.
            if self.effects.may_mutate or self.guarded(test, node.test, path) is not test:
                test = self.call("freeze", test)
        condition = self.define("_cond", self.guarded(test, node.test, path))
        self.remark(trees.as_block(node.body).header)
        self.is_guarding |= self.effects.tests_type(node.test)
        if_true, if_false = self.reach(path.reached, condition)
        taken = self.block(node.body, path.under(if_true, (condition, True)))
        # If that branch has returned, its result is chosen first, and no other guard need deny it.
        other: _Path | None = path.under(if_false, *([(condition, False)] if taken else []))
        assert other
        if isinstance(node.orelse, cst.If):
            other = self.block(cst.IndentedBlock([node.orelse]), other)
        elif node.orelse:
            self.record(node.orelse, other)
            self.comments += node.orelse.leading_lines
            self.remark(trees.as_block(node.orelse.body).header, False)
            other = self.block(node.orelse.body, other)
        after = self.join(node, condition, taken, other) if taken and other else taken or other
        if after:
            self.table[self.survey.positions[node].end.line + 1] = dict(after.versions)
        return after and replace(after, guard=path.guard)

    def join(self, node: cst.If, condition: str, taken: _Path, other: _Path) -> _Path:
        def either(name: str, first: str, second: str) -> str:
            if first == second:
                return first
            arms = cst.Name(first), cst.Name(second)
            value: cst.BaseExpression = cst.IfExp(cst.Name(condition), *arms)
            if self.effects.is_updated_after(name, node):
                value = self.call("rejoin", value, *arms)
            return self.define(name.replace(".", "_"), value)

        partial = taken.versions.keys() ^ other.versions.keys()
        unsure = taken.unsure | other.unsure | partial
        reached = self.track("either", taken.reached, other.reached)
        joined = _Path((), reached, {**other.versions, **taken.versions}, unsure)
        for name, version in joined.versions.items():
            joined.versions[name] = either(name, version, other.versions.get(name, version))
        for place in {**taken.unstored, **other.unstored}:
            values = self.held(place, taken), self.held(place, other)
            joined.unstored[place] = either(".".join(place), *values)
        return joined

    def simple(self, node: Any, path: _Path) -> None:
        """Write out a statement that holds no `if` of this function's."""
        if isinstance(node, cst.Pass) or isinstance(node, cst.AnnAssign) and not node.value:
            return
        names = self.reads(node, path)
        if isinstance(node, cst.Return):
            value = node.value and self.guarded(self.renamed(node.value, names), node, path)
            self.exits.append((path, value and cst.Name(self.define(self.result, value))))
        elif isinstance(node, cst.Assert):
            new = self.renamed(node, names).with_changes(whitespace_after_assert=_SPACE)
            self.emit(new.with_changes(test=self.if_reached(path, new.test, _TRUE)))
        elif isinstance(node, cst.AugAssign) and self.key_of(node.target):
            value = self.guarded(self.updated(node, names, path), node, path)
            self.assign(self.writes(node, path)[node.target], value)
        else:
            calls = (part for part in trees.walk(node) if isinstance(part, cst.Call))
            if isinstance(node, cst.Expr) and any(calls):
                self.check_always_runs(node, path, "a call for its effect")
            if path.guard and isinstance(node, cst.FunctionDef | cst.Import | cst.ImportFrom):
                self.check_always_runs(node, path, "a `def` or an `import`")
            new = self.renamed(node, names | self.writes(node, path))
            if isinstance(node, cst.Assign | cst.AnnAssign | cst.Expr):
                new = new.with_changes(value=self.guarded(new.value, node, path))
            self.emit(new)
        for place in [*path.unstored]:
            # Two names may stand for one object, whose stores must then keep their order.
            if sum(attribute == place[1] for _, attribute in self.survey.places) > 1:
                self.store(place, path)
        self.record(node, path)

    def check_always_runs(self, node: cst.CSTNode, path: _Path, what: str) -> None:
        if path.guard or self.exits:
            raise self.survey.refusal(
                node,
                f"{what} that only some paths reach",
                "Choose a value in the branches, and use it after them and before any `return`.",
                "Straight-line code would do it on every path.",
            )

    # Effects

    def updated(self, node: cst.AugAssign, names: dict[cst.CSTNode, cst.Name], path: _Path) -> Any:
        """The value of `x` after `x += y`."""
        target, value = self.renamed(node.target, names), self.renamed(node.value, names)
        kind = type(node.operator).__name__.removesuffix("Assign")
        if node not in self.effects.updates:
            right = precedence.operand(value, getattr(cst, kind), or_equal=True)
            return cst.BinaryOperation(target, getattr(cst, kind)(), right)
        reached = path.reached
        for name in self.effects.tested_parameters() if reached == "True" else ():
            reached = self.track("either", *self.reach(reached, name))
        return self.call(UPDATES[kind], target, value, cst.Name(reached))

    def guarded(self, value: Any, written: cst.CSTNode, path: _Path) -> Any:
        """The expression, skipped where the original would not reach it, if that can matter."""
        if not (path.guard or self.exits):
            return value
        targets = [node for node in target_parts(written) if isinstance(node, cst.Tuple | cst.List)]
        self.is_guarding |= self.effects.needs_guard(written)
        if not self.is_guarding or isinstance(value, cst.Name | cst.BaseNumber) and not targets:
            return value
        owners = {name for name, _ in self.survey.places}
        stores = (n for n in target_parts(written) if self.survey.is_stored(n))
        is_owner = any(self.key_of(node) in owners for node in stores)
        skipped = self.helper("skipped_object" if is_owner else "skipped")
        skipped = _placeholder(targets[0], skipped) if targets else skipped
        value = precedence.operand(value, cst.IfExp, or_equal=True)
        return cst.IfExp(cst.Name(path.reached), value, skipped)

    def reach(self, reached: str, test: str) -> list[str]:
        """The variables that say whether each branch of an `if` is reached."""
        return [self.track("reach", reached, test, wanted) for wanted in ("True", "False")]

    def track(self, helper: str, *arguments: str) -> str:
        comments, self.comments = self.comments, []  # They stay for a line that is sure to be kept.
        name = self.define(REACHED, self.call(helper, *map(cst.Name, arguments)))
        self.tracking.add(self.lines[-1])
        self.comments = comments
        return name

    def helper(self, key: str) -> cst.BaseExpression:
        def is_taken(name: str) -> bool:
            return name in self.taken or self.env.get(name, HELPERS[key]) is not HELPERS[key]

        self.helpers[name := variables.first_free(f"_{key}", is_taken)] = HELPERS[key]
        return cst.Name(name)

    def call(self, helper: str, *arguments: cst.BaseExpression) -> cst.Call:
        values = (precedence.operand(value, cst.Lambda) for value in arguments)
        return cst.Call(self.helper(helper), [*map(cst.Arg, values)])

    # Variables and attributes

    def key_of(self, node: cst.CSTNode) -> str | Place | None:
        """The local variable or the written attribute that a node spells, if either."""
        if isinstance(node, cst.Name) and node in self.survey.names:
            bindings = self.survey.bindings.get(node.value, ())
            is_assigned = any(isinstance(binding, cst.Name | cst.Param) for binding in bindings[:1])
            return node.value if is_assigned else None  # A `def` or an `import` keeps its name.
        place = self.survey.place_of(node)
        return place if place in self.survey.places else None

    def reads(self, root: cst.CSTNode, path: _Path) -> dict[cst.CSTNode, cst.Name]:
        """The new name for each part of a statement that reads a variable or an attribute."""
        survey, nodes = self.survey, list(trees.walk(root))
        if path.guard or self.exits:
            for call in filter(survey.is_recursion, nodes):
                cause = "Straight-line code would make it on every path, and never end."
                raise survey.refusal(call, "a recursive call", "Write an unrolled loop.", cause)
        updated = root.target if isinstance(root, cst.AugAssign) else None
        keys = {n: self.key_of(n) for n in nodes if n is updated or not survey.is_stored(n)}
        names = {n: self.version(n, key, path) for n, key in keys.items() if isinstance(key, str)}
        exposed = sorted(survey.places)
        if exposed and not any(map(self.effects.may_observe, nodes)):
            exposed = [p for p in exposed if any(survey.exposes(n, p) for n in nodes)]
        for place in exposed:  # The object must be up to date, and may not stay as it is.
            self.store(place, path)
        for node, key in keys.items():
            if isinstance(key, tuple) and key not in exposed:
                names[node] = self.held(key, path)
        return {node: cst.Name(name) for node, name in names.items()}

    def store(self, place: Place, path: _Path) -> None:
        """Give an object the value that its attribute has on this path."""
        if place in path.unstored:
            target, value = self.attribute(place), cst.Name(path.unstored.pop(place))
            old: cst.BaseExpression = target
            body = trees.as_block(self.survey.function.body).body
            if self.effects.always_writes(place, body):
                # The attribute need not exist yet, and the other paths will overwrite it.
                old = self.call("getattr", target.value, cst.SimpleString(repr(place[1])), value)
                if place[1].startswith("__"):  # Python would not mangle the name in a string.
                    old = self.call("read_or", cst.Lambda(cst.Parameters(), target), value)
            self.assign(target, self.if_reached(path, value, old))
        self.loaded = {key: name for key, name in self.loaded.items() if key[1] != place[1]}

    def version(self, node: cst.CSTNode, name: str, path: _Path) -> str:
        if name in path.versions and not (self.strict and name in path.unsure):
            return path.versions[name]
        if any(isinstance(parent, cst.Annotation) for parent in self.survey.ancestors(node)):
            return path.versions.get(name, name)  # A variable's annotation is never evaluated.
        if name in path.versions:
            raise self.syntax_error(f"`{name}` is not assigned on every path to here", node)
        self.unbound = f"`{name}` is read before it is assigned"
        if self.strict or self.survey.may_be_skipped(node):
            raise self.syntax_error(self.unbound, node)
        raise _Unbound

    def writes(self, root: cst.CSTNode, path: _Path) -> dict[cst.CSTNode, cst.Name]:
        """A new variable for each target of an assignment."""
        names = {}
        for node in filter(self.survey.is_stored, target_parts(root)):
            key = self.key_of(node)
            if isinstance(key, str):
                names[node] = path.versions[key] = self.latest[key] = self.fresh(key)
                path.unsure.discard(key)
            elif key:
                names[node] = path.unstored[key] = self.fresh("_".join(key))
            elif isinstance(node, cst.Name | cst.Attribute | cst.Subscript):
                self.check_always_runs(node, path, "a store")
        return {node: cst.Name(name) for node, name in names.items()}

    def held(self, place: Place, path: _Path) -> str:
        """The variable that has an attribute's value. The object is read only if it must be."""
        if place in path.unstored:
            return path.unstored[place]
        if place not in self.loaded:
            self.loaded[place] = self.define("_".join(place), self.attribute(place))
        return self.loaded[place]

    def attribute(self, place: Place) -> cst.Attribute:
        name, attribute = place
        return cst.Attribute(cst.Name(self.latest.get(name, name)), cst.Name(attribute))

    # Writing

    def fresh(self, stem: str) -> str:
        names = (f"{stem}_{count}" for count in self.counts[stem])
        self.taken.add(name := next(name for name in names if name not in self.taken))
        return name

    def renamed(self, node: Any, names: dict[cst.CSTNode, cst.Name]) -> Any:
        return node.visit(_Renaming(names))

    def if_reached(self, path: _Path, value: Any, otherwise: Any) -> cst.BaseExpression:
        """The value, which is evaluated only if this path is taken."""
        chosen = _conditional(path.guard, value, otherwise)
        returned = [earlier.guard for earlier, _ in self.exits]
        if len(returned) > 1 or any(len(guard) > 1 for guard in returned):
            options = [*((guard, _TRUE) for guard in returned), ((), _FALSE)]
            returned = [((self.define("_returned", self.choice(options)), True),)]
        return _conditional(returned[0], otherwise, chosen) if returned else chosen

    def choice(self, options: Sequence[tuple[Guard, cst.BaseExpression]]) -> cst.BaseExpression:
        """The first value whose guard holds, or else the last. Each is a name or a constant."""
        chosen, length = options[-1][1], 0
        for guard, value in reversed(options[:-1]):
            if not guard or value.deep_equals(chosen):
                chosen = value
                continue
            is_repeated = len(guard) > 1 and not isinstance(chosen, cst.Name)
            if (length := length + 1) % _LONGEST_CHOICE == 0 or is_repeated:
                chosen = cst.Name(self.define("_choice", chosen))
            chosen = _conditional(guard, value, chosen)
        return chosen

    def define(self, stem: str, value: cst.BaseExpression) -> str:
        self.assign(cst.Name(name := self.fresh(stem)), value)
        return name

    def assign(self, target: Any, value: cst.BaseExpression) -> None:
        self.emit(cst.Assign([cst.AssignTarget(target)], value))

    def emit(self, node: Any) -> None:
        if isinstance(node, cst.BaseSmallStatement):
            node = cst.SimpleStatementLine([node.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)])
        self.lines.append(node.with_changes(leading_lines=self.comments))
        self.comments = []

    def remark(self, end: cst.TrailingWhitespace, beside: bool = True) -> None:
        """Keep the comment that ended a line: beside the last line written, or above the next."""
        if end.comment and beside:
            self.lines[-1] = self.lines[-1].with_changes(trailing_whitespace=end)
        elif end.comment:
            self.comments.append(cst.EmptyLine(comment=end.comment))

    def syntax_error(self, message: str, node: cst.CSTNode) -> SyntaxError:
        return locating.syntax_error(message, locating.span_in(self.survey.module, node))


def _conditional(guard: Guard, value: Any, otherwise: Any) -> Any:
    """Tests are nested, as `bool_to_bit` would make `&` of `and`, which is wrong for integers."""
    for name, wanted in reversed(guard):
        first, second = (value, otherwise) if wanted else (otherwise, value)
        first = precedence.operand(first, cst.IfExp, or_equal=True)
        value = cst.IfExp(cst.Name(name), first, second)
    return value


def _placeholder(target: cst.BaseExpression, skipped: cst.BaseExpression) -> cst.BaseExpression:
    """A value that can be assigned to the target, in place of one that is skipped."""
    if not isinstance(target, cst.Tuple | cst.List):
        return skipped
    parts = (part.value for part in target.elements if isinstance(part, cst.Element))
    return cst.Tuple([cst.Element(_placeholder(part, skipped)) for part in parts])


class _Renaming(cst.CSTTransformer):
    def __init__(self, names: dict[cst.CSTNode, cst.Name]) -> None:
        self.names = names

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if name := self.names.get(original_node):
            return name.with_changes(lpar=updated_node.lpar, rpar=updated_node.rpar)
        return updated_node
