"""Cutting marked sections out into functions, launching those, and unpacking their results."""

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


def prepared(function: ir.Function) -> ir.Function:
    """What has to happen before the guards are spelt out."""
    if not any(map(marks.launches, ir.walk(function.body))):
        return function
    body = ir.transform(function.body, _without_fallback)
    return replace(function, body=ir.transform(body, _with_typed_list))


def _without_fallback(site: ir.Statement) -> ir.Block:
    """Sections that must run together have no serial path, whichever step's guard fails."""
    if isinstance(site, ir.Guarded):
        if any(launch.run == "must" for s in ir.walk(site.body) for launch in marks.launches(s)):
            return (replace(site, guards=tuple(replace(g, fatal=True) for g in site.guards)),)
    return (site,)


def outlined(function: ir.Function, statement: ir.Statement) -> ir.Function:
    """Expand the launches of a statement that holds no other marks."""
    if isinstance(statement, Fork):
        return _sections(function, statement)
    cutter = _Cutter(function, statement)
    leaves: dict[str, object] = {n: cutter.forks(getattr(statement, n)) for n in statement.LEAVES}
    return cutter.finished([replace(statement, **leaves)])  # type: ignore[arg-type]


def _sections(function: ir.Function, fork: Fork) -> ir.Function:
    blocks = [ir.inherit_comments(section, section.blocks[0]) for section in fork.body]
    live = flow.live_after(function, fork)
    # Asked again, since staging may have turned array elements into variables.
    actors = [f"the section on line {section.line}" for section in fork.body]
    independence.require_own_names(blocks, actors, live, last_wins=True)
    unused = Names.anywhere(function).new("_") if "_" in function.names else "_"
    cutter, bodies, targets = _Cutter(function, fork), [], []
    for at, block in enumerate(blocks):
        again = flow.assigned([s for later in blocks[at + 1 :] for s in later])
        stored = (n for s in ir.walk(block) for leaf in s.leaves for n in flow.rebound_names(leaf))
        results = [name for name in dict.fromkeys(stored) if name in live - again]
        give = [ir.Simple(ast.Return(syntax.group(*results)))] if results else []
        bodies.append((*block, *give))
        targets.append(syntax.group(*results or [unused]))
    call = cutter.launched(fork.launch, bodies, [section.line for section in fork.body])
    silent = all(syntax.key(target) == unused for target in targets)
    join = ir.Simple(ast.Expr(call)) if silent else ir.assign(syntax.tuple_of(*targets), call)
    gap = ("",) if any("" in statement.comments for statement in blocks[0][:1]) else ()
    return cutter.finished([replace(join, line=fork.line, comments=gap)])


class _Cutter:
    """Replaces one statement, adding functions as it goes."""

    def __init__(self, function: ir.Function, statement: ir.Statement) -> None:
        self.function, self.statement = function, statement
        self.passed: set[str] = set()

    def forks(self, node: ast.AST) -> ast.AST:
        new = syntax.map_children(node, self.forks)
        if not isinstance(new, ast.Call) or not (launch := marks.launch_of(new)):
            return new
        lines = [(span.line if (span := syntax.span_of(n)) else 0) for n in new.args]
        lines = [line or self.statement.line for line in lines]
        bodies = [
            (ir.Simple(ast.Return(n), line=at),) for n, at in zip(new.args, lines, strict=True)
        ]
        return self.launched(launch, [*bodies], lines)

    def launched(self, launch: Launch, bodies: list[ir.Block], lines: list[int]) -> ast.expr:
        arguments: list[ast.expr] = []
        for body, line in zip(bodies, lines, strict=True):
            count = sum("_section" in made.name for made in self.function.definitions)
            function, name, free = outline.defined(
                self.function, f"section{count + 1}", (), body, self.statement, line
            )
            # A variable that has no value yet, and can be given none, starts so in the section.
            free = [v for v in free if self.is_assigned_before(v) or self.placeholder(v)]
            *earlier, made = function.definitions
            made = replace(made, parameters=tuple(free))
            self.function = replace(function, definitions=(*earlier, made))
            self.passed.update(free)
            arguments += [name, syntax.tuple_of(*free)]
        work = [launch.work] if launch.work else []
        return syntax.call(
            syntax.runtime(f"threads.fork_{launch.run}"), *arguments, *work, type=OBJECT
        )

    def is_assigned_before(self, variable: str) -> bool:
        if variable not in (self.function.types or {}) or variable in self.function.parameters:
            return True
        path = ir.path_to(self.function.body, self.statement)
        inner = [*(owner for owner, _ in path[1:]), self.statement]
        for (_, block), owner in zip(path, inner, strict=True):
            assert owner is not None
            repeats = isinstance(owner, ir.For | ir.While)
            earlier = block[: block.index(owner) + repeats]
            if variable in flow.assigned(earlier).union(*map(syntax.assigned_names, owner.leaves)):
                return True
        return False

    def placeholder(self, variable: str) -> ast.expr | None:
        types = (self.function.types or {}).get(variable, frozenset())
        return _nothing(*types) if len(types) == 1 else None

    def finished(self, new: list[ir.Statement]) -> ir.Function:
        function = self.function.replace_statements([self.statement], new)
        # An argument needs a value, even where the function would never have read the variable.
        unset = self.passed & flow.upward_exposed(function.body) - {*function.parameters}
        starts = [ir.assign(v, value) for v in sorted(unset) if (value := self.placeholder(v))]
        body, at = function.body, function.first_statement
        return replace(function, body=(*body[:at], *starts, *body[at:]))


def _with_typed_list(statement: ir.Statement) -> ir.Block:
    """Numba types `found = []` by what is appended in the same function, so spell the type out."""

    def spelt(target: ast.expr, value: ast.expr) -> ast.expr:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            if len(target.elts) == len(value.elts):
                return syntax.noted(value, elts=list(map(spelt, target.elts, value.elts)))
        type_ = syntax.type_of(target)
        item = _nothing(type_.element) if type_ and type_.kind == "list" else None
        if item is None:
            return value
        nothing = syntax.noted(syntax.expression("[item] * 0", item=item), type=type_)
        if isinstance(value, ast.Call) and not value.args and not value.keywords:
            is_typed_list = objects.is_container_class(syntax.bound_to(value.func))
            return syntax.noted(value, args=[nothing]) if is_typed_list else value
        return nothing if isinstance(value, ast.List) and not value.elts else value

    node = statement.node if isinstance(statement, ir.Simple) else None
    if not isinstance(node, ast.Assign) or not isinstance(statement, ir.Simple):
        return (statement,)
    new = spelt(node.targets[0], node.value)
    same = syntax.same(new, node.value)
    return (statement if same else replace(statement, node=syntax.noted(node, value=new)),)


def _nothing(type_: Type) -> ast.expr | None:
    """A zero, or something empty, of exactly this type."""
    if type_.is_number:
        return syntax.typed_literal(0, type_)
    if type_.name == "unicode_type":
        return syntax.literal("")
    items = [_nothing(item) for item in type_.items]
    members = [item for item in items if item is not None]
    if not members or len(members) < len(items):
        return None
    if type_.kind == "tuple" and not objects.has_numba_class(type_, "BaseNamedTuple"):
        return syntax.tuple_of(*members)
    if type_.kind == "list" and not objects.has_numba_class(type_, "ListType"):
        return syntax.noted(syntax.expression("[item] * 0", item=members[0]), type=type_)
    if type_.kind == "array" and not type_.packed and type_.element.is_number:
        shape, kind = syntax.tuple_of(*[0] * type_.ndim), syntax.number_class(type_.element)
        view = {"C": "", "F": ".T", "A": "[::2]"}[type_.layout]
        made = syntax.expression(f"np.empty(shape, kind){view}", shape=shape, kind=kind)
        return syntax.noted(made, type=type_)
    return None
