"""This analysis recognizes the forms of arg-min and arg-max that only threads can combine.

if x[i] > x[at]: at = i                         # by score: no variable keeps the best value
if z < depth[k]: depth[k], owner[k] = z, i      # in each element of some arrays

The plain form, `if value > best`, is in `scalars`.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.combinators.scalars import Selection
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.analysis.effects.updates import Fold, Update
from ast_tools.compiler.analysis.ranges.affine import FALSE
from ast_tools.compiler.ir import syntax


def match_variable(nest: Nest, body: ir.Block, name: str) -> Selection | None:
    for branch in ir.walk(body):
        if isinstance(branch, ir.If) and (scored := _match_score(nest, branch, name)):
            update, score = scored
            found = scalars.build_selection(nest.function, branch, update)
            if found and scalars.is_self_contained(body, found, update):
                return replace(found, score=score)
    return scalars.match_selection(nest.function, body, name)


def defer_lookups(nest: Nest, found: Selection) -> tuple[Selection, set[Base]]:
    """Defer a companion like `name = names[at[i]]` until after the loop. Also return what it reads.

    A part takes the branch in iterations where the plain loop does not, and there the lookup may be
    out of bounds. That of the overall best iteration is safe, since the plain loop makes it too.
    """
    written = {access.base for access in nest.effects.accesses if access.writes}
    changed, bases = flow.assigned(nest.block), set[Base]()
    pairs = updates.assignments(found.branch.body) or []
    targets = [syntax.key(target) for target, _ in pairs]
    for target, value in pairs:
        own = [read for read in found.skipped_reads if read in set(syntax.walk(value))]
        if all(nest.unsafe_to_speculate(access) == FALSE for access in nest.accesses_at(own)):
            continue
        read = {access.base for access in nest.accesses_at(syntax.walk(value))}
        kept = [syntax.type_of(use) for use in syntax.reads(value) if use.id in changed]
        once = targets.count(syntax.key(target)) == 1 and target is not found.places[0]
        if once and not read & written and all(type_ and type_.is_number for type_ in kept):
            rest = tuple(read for read in found.skipped_reads if read not in own)
            found = replace(found, skipped_reads=rest, deferred=(*found.deferred, (target, value)))
            bases |= read
    return found, bases


def match_elements(nest: Nest, body: ir.Block, name: str) -> Selection | None:
    """Match `if z < depth[k]: depth[k], owner[k] = z, i`, where `name` is the first array."""
    for branch in ir.walk(body):
        if not isinstance(branch, ir.If) or not (update := updates.match_argmax(branch)):
            continue
        found, target = scalars.build_selection(nest.function, branch, update), update.target
        if not (found and found.companions and found.names[0] == name):
            continue
        own = {*update.running_nodes, *found.places}
        accesses = [a for a in nest.effects.accesses if a.base.name in found.names]
        alike = isinstance(target, ast.Subscript) and all(
            isinstance(place, ast.Subscript) and syntax.is_same(place.slice, target.slice)
            for place in found.places
        )
        if alike and len(accesses) == len(own) == len(found.names) + 1:
            if all(a.direct and a.node in own for a in accesses):
                return found
    return None


def _match_score(nest: Nest, branch: ir.If, name: str) -> tuple[Update, ast.expr] | None:
    """Match `if f(i) > f(at): at = i`, and return the update of `at` and the score `f(i)`."""
    pairs = [] if branch.orelse else updates.assignments(branch.body) or []
    stores = [(target, value) for target, value in pairs if syntax.key(target) == name]
    *_, test = updates.conjuncts(branch.test)
    if len(stores) != 1 or not isinstance(test, ast.Compare) or len(test.ops) != 1:
        return None
    target, value = stores[0]
    sides = test.left, test.comparators[0]
    old, new = sides if name in syntax.names_read(test.left) else sides[::-1]
    own = [read for read in syntax.reads(old) if read.id == name]
    found, type_ = updates.match_comparison(test, new, old), syntax.type_of(new)
    if not (found and own and type_ and type_.is_number and type_ == syntax.type_of(old)):
        return None
    if not syntax.is_same(syntax.substitute(old, {name: value}), new):
        return None
    # The score of a candidate must be the same in whichever iteration it is computed.
    written = {access.base for access in nest.effects.accesses if access.writes}
    read = {access.base for access in nest.effects.accesses if access.statement is branch}
    if read & written or (syntax.names_read(old) - {name}) & flow.assigned(nest.block):
        return None
    if syntax.type_of(value) != syntax.type_of(own[0]):
        return None
    fold = Fold(found[0], type_, found[1])
    return Update(target, fold, (target, *own), (value,), compared=new), new
