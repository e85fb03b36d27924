"""Fork-join lowering outlines each section, launches them together, and unpacks their results.

with section():                 def f_section1(x):
    low, high = extremes(x)         low, high = extremes(x)
with section():         ->          return low, high
    mean = average(y)           ...
                                (low, high), mean = fork_may(f_section1, (x,), f_section2, (y,))
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import OBJECT, Type
from ast_tools.compiler.lowering import outline
from ast_tools.compiler.lowering.sections import independence, marks
from ast_tools.compiler.lowering.sections.marks import Fork, Launch


def prepare(function: ir.Function) -> ir.Function:
    """Make the changes that must precede `guarding.expand_guards`."""
    if not any(map(marks.launches, ir.walk(function.body))):
        return function
    body = ir.transform(function.body, _make_guards_fatal)
    return replace(function, body=ir.transform(body, _type_empty_lists))


def _make_guards_fatal(guarded: ir.Statement) -> ir.Block:
    """Make every guard around `run="must"` sections fatal, since they cannot run serially."""
    if isinstance(guarded, ir.Guarded):
        if any(launch.run == "must" for s in ir.walk(guarded.body) for launch in marks.launches(s)):
            return (replace(guarded, guards=tuple(replace(g, fatal=True) for g in guarded.guards)),)
    return (guarded,)


def outline_launches(function: ir.Function, statement: ir.Statement) -> ir.Function:
    """Expand the launches of a statement that holds no other marks."""
    if isinstance(statement, Fork):
        return _outline_sections(function, statement)
    outliner = _Outliner(function, statement)
    leaves: dict[str, object] = {
        n: outliner.outline_forks(getattr(statement, n)) for n in statement.LEAVES
    }
    return outliner.replace_with([replace(statement, **leaves)])  # type: ignore[arg-type]


def _outline_sections(function: ir.Function, fork: Fork) -> ir.Function:
    blocks = [ir.inherit_comments(section, section.blocks[0]) for section in fork.body]
    live = flow.live_after(function, fork)
    # The step checked this too, but staging may since have turned array elements into variables.
    labels = [f"the section on line {section.line}" for section in fork.body]
    independence.require_no_shared_variables(blocks, labels, live, last_wins=True)
    unused = Names.anywhere(function).new("_") if "_" in function.names else "_"
    outliner, bodies, targets = _Outliner(function, fork), [], []
    for at, block in enumerate(blocks):
        overwritten = flow.assigned([s for later in blocks[at + 1 :] for s in later])
        stored = (n for s in ir.walk(block) for leaf in s.leaves for n in flow.rebound_names(leaf))
        results = [name for name in dict.fromkeys(stored) if name in live - overwritten]
        returns = [ir.Simple(ast.Return(syntax.group(*results)))] if results else []
        bodies.append((*block, *returns))
        targets.append(syntax.group(*results or [unused]))
    call = outliner.build_launch(fork.launch, bodies, [section.line for section in fork.body])
    is_void = all(syntax.key(target) == unused for target in targets)
    join = ir.Simple(ast.Expr(call)) if is_void else ir.assign(syntax.tuple_of(*targets), call)
    blank_line = ("",) if any("" in statement.comments for statement in blocks[0][:1]) else ()
    return outliner.replace_with([replace(join, line=fork.line, comments=blank_line)])


class _Outliner:
    """The outliner of one statement. `function` gains a definition for each section."""

    def __init__(self, function: ir.Function, statement: ir.Statement) -> None:
        self.function, self.statement = function, statement
        self.passed: set[str] = set()

    def outline_forks(self, node: ast.AST) -> ast.AST:
        """Replace each marked `fork(...)` in the node by a launch, innermost first."""
        new = syntax.map_children(node, self.outline_forks)
        if not isinstance(new, ast.Call) or not (launch := marks.launch_of(new)):
            return new
        lines = [(span.line if (span := syntax.span_of(n)) else 0) for n in new.args]
        lines = [line or self.statement.line for line in lines]
        returns = (ir.Simple(ast.Return(n), line=at) for n, at in zip(new.args, lines, strict=True))
        return self.build_launch(launch, [(statement,) for statement in returns], lines)

    def build_launch(self, launch: Launch, bodies: list[ir.Block], lines: list[int]) -> ast.expr:
        """Outline each body, and return the call that runs them all."""
        arguments: list[ast.expr] = []
        for body, line in zip(bodies, lines, strict=True):
            count = sum("_section" in d.name for d in self.function.definitions)
            function, name, free = outline.outline_block(
                self.function, f"section{count + 1}", (), body, self.statement, line
            )
            # A variable with no value yet and no placeholder is not passed, and so starts unbound.
            free = [v for v in free if self.is_assigned_before(v) or self.placeholder(v)]
            *earlier, definition = function.definitions
            definition = replace(definition, parameters=tuple(free))
            self.function = replace(function, definitions=(*earlier, definition))
            self.passed.update(free)
            arguments += [name, syntax.tuple_of(*free)]
        if launch.work:
            arguments.append(launch.work)
        return syntax.call(syntax.runtime(f"threads.fork_{launch.run}"), *arguments, type=OBJECT)

    def is_assigned_before(self, variable: str) -> bool:
        if variable not in (self.function.types or {}) or variable in self.function.parameters:
            return True
        path = ir.path_to(self.function.body, self.statement)
        inner = [*(owner for owner, _ in path[1:]), self.statement]
        for (_, block), owner in zip(path, inner, strict=True):
            assert owner is not None
            earlier = block[: block.index(owner)]
            if isinstance(owner, ir.For | ir.While):  # An earlier iteration may have assigned it.
                earlier += (owner,)
            if variable in flow.assigned(earlier).union(*map(syntax.assigned_names, owner.leaves)):
                return True
        return False

    def placeholder(self, variable: str) -> ast.expr | None:
        types = (self.function.types or {}).get(variable, frozenset())
        return _empty_value(*types) if len(types) == 1 else None

    def replace_with(self, new: list[ir.Statement]) -> ir.Function:
        function = self.function.replace_statements([self.statement], new)
        # An argument needs a value, even where the function would never have read the variable.
        unset = self.passed & flow.upward_exposed(function.body) - {*function.parameters}
        starts = [ir.assign(v, value) for v in sorted(unset) if (value := self.placeholder(v))]
        body, at = function.body, function.first_statement
        return replace(function, body=(*body[:at], *starts, *body[at:]))


def _type_empty_lists(statement: ir.Statement) -> ir.Block:
    """Make `found = []` show its type, which Numba cannot infer from outlined appends."""

    def with_type(target: ast.expr, value: ast.expr) -> ast.expr:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            if len(target.elts) == len(value.elts):
                return syntax.copy_with(value, elts=list(map(with_type, target.elts, value.elts)))
        type_ = syntax.type_of(target)
        item = _empty_value(type_.element) if type_ and type_.kind == "list" else None
        if item is None:
            return value
        empty = syntax.copy_with(syntax.expression("[item] * 0", item=item), type=type_)
        if isinstance(value, ast.Call) and not value.args and not value.keywords:
            is_typed_list = objects.is_container_class(syntax.bound_to(value.func))
            return syntax.copy_with(value, args=[empty]) if is_typed_list else value
        return empty if isinstance(value, ast.List) and not value.elts else value

    if not isinstance(statement, ir.Simple) or not isinstance(node := statement.node, ast.Assign):
        return (statement,)
    new = with_type(node.targets[0], node.value)
    same = syntax.is_same(new, node.value)
    return (statement if same else replace(statement, node=syntax.copy_with(node, value=new)),)


def _empty_value(type_: Type) -> ast.expr | None:
    """Build a zero or an empty value of exactly this type, or return None."""
    if type_.is_number:
        return syntax.typed_literal(0, type_)
    if type_.name == "unicode_type":
        return syntax.literal("")
    items = [_empty_value(item) for item in type_.items]
    members = [item for item in items if item is not None]
    if not members or len(members) < len(items):
        return None
    if type_.kind == "tuple" and not objects.has_numba_class(type_, "BaseNamedTuple"):
        return syntax.tuple_of(*members)
    if type_.kind == "list" and not objects.has_numba_class(type_, "ListType"):
        return syntax.copy_with(syntax.expression("[item] * 0", item=members[0]), type=type_)
    if type_.kind == "array" and not type_.packed and type_.element.is_number:
        shape, kind = syntax.tuple_of(*[0] * type_.ndim), syntax.number_class(type_.element)
        view = {"C": "", "F": ".T", "A": "[::2]"}[type_.layout]
        empty = syntax.expression(f"np.empty(shape, kind){view}", shape=shape, kind=kind)
        return syntax.copy_with(empty, type=type_)
    return None
